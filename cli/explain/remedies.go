package explain

import (
	"cmp"
	"encoding/json"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/internal/report"
)

// remedies gives the table's fix, and the commands and policies that the facts allow.
func (e *evidence) remedies() []check.Fix {
	advice, ok := e.advice()
	fixes := []check.Fix{{Text: advice.Fix + "."}}
	switch step := e.last.Step(); {
	case !ok:
		fixes[0].Text = "Follow the message above."
	case e.last.Cause == report.TrustRefused:
		return append(fixes, e.trustFixes(step)...)
	case e.last.Cause == report.NodeRoleDenied:
		document, _ := json.Marshal(check.Allow(check.Statement{Action: []string{"eks-auth:AssumeRoleForPodIdentity"}, Resource: "*"})) // Strings always encode.
		fixes[0].Command = check.Shell("aws", "iam", "put-role-policy", "--role-name", cmp.Or(e.last.Caller, "NODE_ROLE"),
			"--policy-name", "podcreds-agent", "--policy-document", string(document))
		return fixes
	case e.last.Cause == report.TokenRejected && step == report.AtSTS:
		return append(fixes, check.Fix{
			Text: "Create the provider. If there is one, add the audience with add-client-id-to-open-id-connect-provider:",
			Command: check.Shell("aws", "iam", "create-open-id-connect-provider", "--url", cmp.Or(e.issuer, "ISSUER_URL"),
				"--client-id-list", e.settings.AgentToken.Audience),
		})
	}
	if e.agent != nil {
		fixes = append(fixes, check.Fix{Text: "The agent's log has more:", Command: e.agentLog()})
	}
	return fixes
}

// trustFixes gives statements to add. It suggests no command, since the only one replaces the whole trust policy.
func (e *evidence) trustFixes(step report.Step) []check.Fix {
	needs := func(role string, statement check.Statement) check.Fix {
		return check.Fix{Text: "The trust policy of " + role + " needs this statement:", Policy: check.Allow(statement)}
	}
	chain := func(caller, target string, actions []string) []check.Fix {
		trust := needs(target, check.Statement{Principal: map[string]string{"AWS": caller}, Action: actions})
		trust.Text += " A condition on sts:ExternalId must match the association's."
		return []check.Fix{{Text: caller + " needs this permission:", Policy: check.Allow(check.Statement{Action: actions, Resource: target})}, trust}
	}
	switch step {
	case report.AtSTS:
		return []check.Fix{needs(e.last.Role, check.TrustWebIdentity(e.last.Role, e.issuer, e.settings.AgentToken.Audience, e.name))}
	case report.AtChainedTo:
		return chain(e.last.Caller, e.last.Role, []string{"sts:AssumeRole"})
	}
	// EKS Auth does not say which role of a chain refused.
	spec, statement := e.set.Mirrored.Spec, check.TrustEKS()
	fixes := []check.Fix{needs(cmp.Or(spec.RoleARN, "the association's role"), statement)}
	if spec.TargetRoleARN != "" {
		fixes = append(fixes, chain(spec.RoleARN, spec.TargetRoleARN, statement.Action)...)
	}
	return fixes
}
