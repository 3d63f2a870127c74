package check

import (
	"cmp"
	"regexp"
	"strings"

	"podcreds.io/podcreds/internal/association"
)

var roleARN = regexp.MustCompile(`^arn:(aws(?:-[a-z]+)*):iam::([0-9]{12}):role/(?:[!-~]+/)?([\w+=,.@-]{1,64})$`)

// Role is the parts of a role's ARN.
type Role struct{ Partition, AccountID, Name string }

// ParseRole is false for text that IAM would not take for a role's ARN.
func ParseRole(arn string) (Role, bool) {
	if parts := roleARN.FindStringSubmatch(arn); parts != nil {
		return Role{parts[1], parts[2], parts[3]}, true
	}
	return Role{"aws", "ACCOUNT_ID", "ROLE_NAME"}, false
}

// TrustEKS lets EKS Auth assume a role.
func TrustEKS() Statement {
	return Statement{Effect: "Allow", Principal: map[string]string{"Service": "pods.eks.amazonaws.com"}, Action: []string{"sts:AssumeRole", "sts:TagSession"}}
}

// TrustWebIdentity lets one service account's token assume a role. Issuer may be unknown.
func TrustWebIdentity(arn, issuer, audience string, account association.Account) Statement {
	role, _ := ParseRole(arn)
	provider := strings.TrimPrefix(cmp.Or(issuer, "ISSUER"), "https://")
	return Statement{
		Effect:    "Allow",
		Principal: map[string]string{"Federated": "arn:" + role.Partition + ":iam::" + role.AccountID + ":oidc-provider/" + provider},
		Action:    []string{"sts:AssumeRoleWithWebIdentity"},
		Condition: map[string]map[string]string{"StringEquals": {
			provider + ":aud": audience,
			provider + ":sub": "system:serviceaccount:" + account.Namespace + ":" + account.Name,
		}},
	}
}
