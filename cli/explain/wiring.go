package explain

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/inventory"
	"podcreds.io/podcreds/internal/wiring"
)

// wiring says how each container gets credentials.
func (e *evidence) wiring() (check.Check, bool) {
	result, more := e.judgeWiring()
	unwired := e.unwired()
	for _, c := range e.containers {
		result.Details = append(result.Details, describe(c, slices.Contains(unwired, c.Container)))
	}
	return result, more
}

func (e *evidence) judgeWiring() (check.Check, bool) {
	unwired := e.unwired()
	onlyIRSA := e.usesIRSA() && (!e.wired() || e.platform() != "")
	switch {
	case onlyIRSA && e.rule() == wiring.RuleIRSA && e.set.Any() && e.platform() == "":
		return e.outranked(), false
	case !e.wired() && !onlyIRSA && len(unwired) == 0:
		return check.New(check.Problem, OptedOut, "kept away from the agent by the pod's own settings").With(check.Fix{
			Text: "Take the container out of the annotation " + e.settings.AnnotationPrefix + "/skip-containers, and remove any " +
				wiring.EnvFullURI + " or " + wiring.EnvTokenFile + " of your own.",
		}, e.recreate("Then")), false
	case !e.wired() && !onlyIRSA && !e.view.Stamp().Rule.Wires():
		return check.New(check.Note, "", "no container is wired to the agent"), true
	}

	for _, c := range e.containers {
		switch inventory.Shadowed(c, onlyIRSA) {
		case ShadowedByKeys:
			return check.New(check.Problem, ShadowedByKeys, "SDKs in container "+c.Container+" use "+strings.Join(inventory.Keys(c), " and ")+" and never ask for the service account's role").
				With(check.Fix{Text: "Remove the static credentials from the container's env in the pod's manifest or template."}, e.recreate("Then")), false
		case ShadowedByIRSA:
			return e.shadowedByIRSA(c), false
		}
	}
	switch {
	case e.relaysToSTS():
		return check.New(check.OK, "", "its relay calls STS itself, and logs the outcome in the container "+wiring.RelayContainer), false
	case onlyIRSA && e.view.Stamp().Rule == wiring.RuleDeclared:
		return check.New(check.OK, "", "it uses web identity: the SDK calls STS itself, so podcreds cannot see the outcome"), false
	case onlyIRSA:
		return check.New(check.OK, "", "it uses IRSA: the SDK calls STS itself, so podcreds cannot see the outcome"), false
	case len(unwired) > 0 && e.view.Stamp().Rule.Wires():
		return check.New(check.Problem, NotWired, "not wired: container "+strings.Join(unwired, ", ")).With(check.Fix{
			Text: "Remove the container's own " + wiring.EnvTokenFile + " and whatever it mounts over the token. If another webhook added it, check that ours is Ready.",
		}, e.recreate("Then")), false
	case len(unwired) > 0:
		return check.New(check.Warning, "", "only some containers are wired to the agent"), true
	case slices.ContainsFunc(e.containers, func(c wiring.Status) bool { return c.Wired && c.Proxied }):
		return check.New(check.Warning, "", "wired to the agent, but some SDKs would ask it through a proxy"), true
	}
	return check.New(check.OK, "", "wired to the agent"), true
}

func (e *evidence) shadowedByIRSA(c wiring.Status) check.Check {
	result := check.New(check.Problem, ShadowedByIRSA, "SDKs in container "+c.Container+" use the IRSA variables and never ask the agent")
	if role := e.facts.Account.Role; role != "" && role == c.IRSARole {
		return result.With(check.Fix{
			Text:    "The variables come from the service account's annotation. Remove it:",
			Command: e.kubectl("annotate", "serviceaccount", e.name.Name, e.roleAnnotation()+"-"),
		}, e.recreate("Then"))
	}
	return result.With(check.Fix{Text: "Remove " + wiring.EnvRoleARN + " and " + wiring.EnvWebIdentityFile + " from the pod's manifest or template."}, e.recreate("Then"))
}

func describe(c wiring.Status, missed bool) string {
	var text string
	switch {
	case c.Relayed:
		text = "asks the pod's relay"
	case c.Wired:
		text = "asks " + cmp.Or(endpoint(c.URI).Host, "the agent")
	case c.WebIdentity:
		text = "assumes " + cmp.Or(c.IRSARole, "a role") + " through IRSA"
	case c.Skipped:
		text = "named in the skip-containers annotation"
	case !missed && c.URI != "":
		text = "has a credential endpoint of its own"
	default:
		text = c.Problem
	}
	if len(c.ShadowedBy) > 0 && (c.Wired || !c.WebIdentity) {
		text += "; also sets " + strings.Join(c.ShadowedBy, ", ")
	}
	if c.Proxied {
		text += "; has an HTTP proxy that NO_PROXY does not bypass"
	}
	if c.Init {
		return c.Container + " (init): " + text
	}
	return c.Container + ": " + text
}

// endpoint keeps only a URL's host and port, since any other part could hold a secret.
func endpoint(uri string) *url.URL {
	parsed, err := url.Parse(uri)
	if err != nil {
		return &url.URL{}
	}
	return &url.URL{Host: parsed.Host}
}
