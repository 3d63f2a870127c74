// Package explain answers "why has this pod no credentials?". It gathers
// evidence, and then walks the chain with pure functions, one file for each link.
package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/cli/inventory"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// The causes that explain adds to the agent's own.
const (
	SkipLabel                 check.Cause = "SkipLabel"
	Fargate                   check.Cause = "Fargate"
	Windows                   check.Cause = "Windows"
	WebhookMissed             check.Cause = "WebhookMissed"
	AdmittedBeforeAssociation check.Cause = "AdmittedBeforeAssociation"
	AdmittedBeforeInstall     check.Cause = "AdmittedBeforeInstall"
	ConfigurationMissing      check.Cause = "ConfigurationMissing"
	NamespaceExcluded         check.Cause = "NamespaceExcluded"
	NotWired                  check.Cause = "NotWired"
	OptedOut                  check.Cause = "OptedOut"
	ShadowedByKeys                        = inventory.ShadowedByKeys
	ShadowedByIRSA                        = inventory.ShadowedByIRSA
	NoServiceAccount          check.Cause = "NoServiceAccount"
	AssociationElsewhere      check.Cause = "AssociationElsewhere"
	AssociationPending        check.Cause = "AssociationPending"
	AssociationInvalid        check.Cause = "AssociationInvalid"
	NotStarted                check.Cause = "NotStarted"
	NoAgent                   check.Cause = "NoAgent"
	AgentStandby                          = check.Cause(report.Standby)
	AgentNotReady             check.Cause = "AgentNotReady"
	OtherAgent                check.Cause = "OtherAgent"
	NoRequest                 check.Cause = "NoRequest"
	CredentialsHeld           check.Cause = "CredentialsHeld"
	ChangePending             check.Cause = "ChangePending"
	NoLiveView                check.Cause = "NoLiveView"
)

// Options shape an explanation.
type Options struct {
	// Container, if set, is the only one that counts.
	Container string
	// Limit is the most pods to examine.
	Limit   int
	Command check.Target
}

// Report is the answer about one target.
type Report struct {
	Kind      string      `json:"kind"`
	Namespace string      `json:"namespace"`
	Name      string      `json:"name"`
	Verdict   check.Level `json:"verdict"`
	Cause     check.Cause `json:"cause,omitempty"`
	Pods      []Pod       `json:"pods"`
	// Unexamined counts the pods beyond the limit.
	Unexamined int `json:"unexamined,omitempty"`
}

// Pod is the chain of one pod, up to its first broken link.
type Pod struct {
	// Name is empty when the target has no pod, and the chain is that of the next one.
	Name           string        `json:"name,omitempty"`
	ServiceAccount string        `json:"serviceAccount"`
	Node           string        `json:"node,omitempty"`
	Verdict        check.Level   `json:"verdict"`
	Cause          check.Cause   `json:"cause,omitempty"`
	Chain          []check.Check `json:"chain"`

	// Role is what the pod's next request gets. It is set only if the agent has said so, and the verdict is ok.
	Role string `json:"role,omitempty"`
	// Credentials are the agent's, and Held those that the pod was last given.
	Credentials  *report.Credentials `json:"credentials,omitempty"`
	Held         *report.Delivered   `json:"held,omitempty"`
	LastExchange *report.Exchange    `json:"lastExchange,omitempty"`
	// Unread says what could not be read, and why.
	Unread []string `json:"unread,omitempty"`
}

// parallelPods bounds the port-forwards that are open at once.
const parallelPods = 8

// Run explains a target.
func Run(ctx context.Context, client *cluster.Client, target Target, options Options) (*Report, error) {
	pods, err := target.pods(ctx, client)
	if err != nil {
		return nil, err
	}
	r := &Report{Kind: target.Kind.Name, Namespace: target.Namespace, Name: target.Name, Pods: make([]Pod, min(len(pods), options.Limit))}
	r.Unexamined = len(pods) - len(r.Pods)
	g := newGatherer(ctx, client, target.Namespace, options)
	var group errgroup.Group
	group.SetLimit(parallelPods)
	for i := range r.Pods {
		group.Go(func() error {
			e, err := g.gather(ctx, pods[i], time.Now())
			if err == nil {
				r.Pods[i] = e.diagnose()
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	var verdicts []check.Check
	for _, pod := range r.Pods {
		verdicts = append(verdicts, check.Check{Level: pod.Verdict, Cause: pod.Cause})
	}
	if r.Unexamined > 0 {
		verdicts = append(verdicts, check.Check{Level: check.Unknown})
	}
	verdict := check.Verdict(verdicts)
	r.Verdict, r.Cause = verdict.Level, verdict.Cause
	return r, nil
}

// link judges one step. False ends a chain that is whole without the later steps.
type link struct {
	name  string
	judge func() (result check.Check, more bool)
}

func (e *evidence) diagnose() Pod {
	links := []link{{"admission", e.admission}, {"wiring", e.wiring}, {"association", e.association}, {"agent", e.agentLink}, {"exchange", e.exchange}}
	if e.pod.UID == "" {
		links = []link{{"admission", e.forecast}, {"association", e.association}}
	} else if cluster.Finished(e.pod) {
		links = []link{{"finished", e.ended}, {"admission", e.forecast}, {"association", e.association}}
	}
	p := Pod{Name: e.pod.Name, ServiceAccount: e.name.Name, Node: e.pod.Spec.NodeName, Credentials: e.credentials, Held: e.held(), LastExchange: e.last, Unread: e.unread}
	for _, l := range links {
		result, more := l.judge()
		result.Name = l.name
		p.Chain = append(p.Chain, result)
		if !more || result.Level == check.Problem {
			break
		}
	}
	verdict := check.Verdict(p.Chain)
	if p.Verdict, p.Cause = verdict.Level, verdict.Cause; p.Verdict == check.OK && e.credentials != nil && p.Chain[len(p.Chain)-1].Name == "exchange" {
		p.Role = e.credentials.Role
	}
	return p
}

// Text shows one pod in full for each outcome, and names the others that share it.
func (r *Report) Text() string {
	var page check.Page
	rest := slices.Clone(r.Pods)
	for len(rest) > 0 {
		first := rest[0]
		var alike []string
		rest = slices.DeleteFunc(rest[1:], func(p Pod) bool {
			same := p.outcome() == first.outcome()
			if same {
				alike = append(alike, p.Name)
			}
			return same
		})
		page.Title(r.heading(first))
		if len(alike) > 0 {
			page.Line(0, "The same outcome for "+check.Count(len(alike), "more pod")+": "+strings.Join(alike, ", "))
		}
		page.Checks(first.Chain)
		if len(first.Unread) > 0 && first.Verdict != check.OK {
			page.Title("Not checked")
			for _, reason := range first.Unread {
				page.Line(2, "- "+reason)
			}
		}
	}
	if r.Unexamined > 0 {
		page.Title(check.Count(r.Unexamined, "more pod") + " not examined: raise --limit")
	}
	return page.String()
}

func (p Pod) outcome() string {
	parts := []string{p.ServiceAccount}
	for _, c := range p.Chain {
		parts = append(parts, fmt.Sprint(c.Level, c.Cause))
	}
	if p.Credentials != nil {
		parts = append(parts, p.Credentials.Role)
	}
	return strings.Join(parts, " ")
}

func (r *Report) heading(p Pod) string {
	if p.Name == "" {
		return fmt.Sprintf("%s %s/%s has no pod. For a new one, with service account %s:", r.Kind, r.Namespace, r.Name, p.ServiceAccount)
	}
	text := fmt.Sprintf("Pod %s/%s, service account %s", r.Namespace, p.Name, p.ServiceAccount)
	if p.Node != "" {
		text += ", node " + p.Node
	}
	return text
}

func ruleText(rule wiring.Rule) string {
	reasons := map[wiring.Rule]string{
		wiring.RuleEKS:         "its service account has an EKS association",
		wiring.RuleIRSA:        "its service account has an IRSA role",
		wiring.RuleDeclared:    "its service account has an Association",
		wiring.RuleExpected:    "an ACK or Crossplane object announces an association",
		wiring.RuleLateBinding: "late binding covers it",
		wiring.RuleSkipped:     "it has the skip label or is a static pod",
		wiring.RuleNone:        "its service account has no association or IRSA role, and late binding is off",
	}
	if reason, ok := reasons[rule]; ok {
		return fmt.Sprintf("rule %s: %s", rule, reason)
	}
	return fmt.Sprintf("rule %.63s", rule)
}
