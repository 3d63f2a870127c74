package explain

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strings"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// remedies adds commands and policies to the advice in the agent's own message.
func (e *evidence) remedies() []check.Fix {
	switch {
	case e.last.Cause == report.TrustRefused:
		return e.trustFixes()
	case e.last.Cause == report.NodeRoleDenied:
		return []check.Fix{e.nodeRoleFix()}
	case e.last.Cause == report.Throttled:
		return []check.Fix{{Text: "Wait: the agent keeps trying. The quota is for the whole AWS account, so look for other clusters that use it up, or ask AWS to raise it."}}
	case e.last.Cause == report.TokenRejected && e.throughSTS():
		return []check.Fix{{
			Text: "If the role's AWS account has no OIDC provider for this cluster, create one. If it has, add the audience with add-client-id-to-open-id-connect-provider:",
			Command: check.Shell("aws", "iam", "create-open-id-connect-provider", "--url", cmp.Or(e.issuer, "ISSUER_URL"),
				"--client-id-list", e.settings.AgentToken.Audience),
		}}
	case e.last.Cause == report.TokenExpired:
		return []check.Fix{{Text: "The program must read the token file for every request, as current SDKs do. Do not copy the file or mount it with subPath."}}
	case e.agent != nil:
		return []check.Fix{{Text: "Follow the message above. The agent's log has more:", Command: e.agentLog()}}
	}
	return []check.Fix{{Text: "Follow the message above."}}
}

// throughSTS reports whether the failed exchange was for a Declared association.
func (e *evidence) throughSTS() bool { return strings.HasPrefix(e.last.Message, "STS ") }

var (
	roleARN     = regexp.MustCompile(`arn:([\w-]+):iam::(\d+):role/\S*[\w+=@-]`)
	assumedRole = regexp.MustCompile(`:assumed-role/(\w[\w+=,.@-]*)/`)
)

// trustFixes gives statements to add. It suggests no command, since the only one replaces the whole trust policy.
func (e *evidence) trustFixes() []check.Fix {
	spec := e.set.InEffect().Spec
	if spec.RoleARN == "" && e.throughSTS() {
		// The Association is unreadable, but the message names the refusing role, and then the one that called.
		switch roles := roleARN.FindAllString(e.last.Message, 2); {
		case len(roles) == 2 && strings.Contains(e.last.Message, "sts:AssumeRole for"):
			spec = association.Spec{TargetRoleARN: roles[0], RoleARN: roles[1]}
		case len(roles) > 0:
			spec.RoleARN = roles[0]
		}
	}
	actions := []string{"sts:AssumeRole", "sts:TagSession"}
	first := check.Statement{Principal: map[string]string{"Service": "pods.eks.amazonaws.com"}, Action: actions}
	if e.throughSTS() {
		actions, first = actions[:1], e.webIdentityTrust(spec.RoleARN)
	}
	fixes := []check.Fix{{Text: "The trust policy of " + cmp.Or(spec.RoleARN, "the association's role") + " needs this statement:", Policy: check.Allow(first)}}
	if spec.TargetRoleARN == "" {
		return fixes
	}
	return append(fixes, check.Fix{
		Text:   "That role needs this permission:",
		Policy: check.Allow(check.Statement{Action: actions, Resource: spec.TargetRoleARN}),
	}, check.Fix{
		Text:   "The trust policy of " + spec.TargetRoleARN + " needs this statement. A condition on sts:ExternalId must match the association's:",
		Policy: check.Allow(check.Statement{Principal: map[string]string{"AWS": spec.RoleARN}, Action: actions}),
	})
}

func (e *evidence) webIdentityTrust(role string) check.Statement {
	partition, account := "aws", "ACCOUNT_ID"
	if parts := roleARN.FindStringSubmatch(role); parts != nil {
		partition, account = parts[1], parts[2]
	}
	provider := strings.TrimPrefix(cmp.Or(e.issuer, "ISSUER"), "https://")
	return check.Statement{
		Principal: map[string]string{"Federated": "arn:" + partition + ":iam::" + account + ":oidc-provider/" + provider},
		Action:    []string{"sts:AssumeRoleWithWebIdentity"},
		Condition: map[string]map[string]string{"StringEquals": {
			provider + ":aud": e.settings.AgentToken.Audience,
			provider + ":sub": "system:serviceaccount:" + e.name.Namespace + ":" + e.name.Name,
		}},
	}
}

func (e *evidence) nodeRoleFix() check.Fix {
	role := "NODE_ROLE"
	if match := assumedRole.FindStringSubmatch(e.last.Message); match != nil {
		role = match[1]
	}
	document, _ := json.Marshal(check.Allow(check.Statement{Action: []string{"eks-auth:AssumeRoleForPodIdentity"}, Resource: "*"})) // Strings always encode.
	return check.Fix{
		Text:    "Allow the action on the node's role. If it is allowed already, look for a permissions boundary or an SCP:",
		Command: check.Shell("aws", "iam", "put-role-policy", "--role-name", role, "--policy-name", "podcreds-agent", "--policy-document", string(document)),
	}
}
