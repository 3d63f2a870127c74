package status

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/cert"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/cli/explain"
)

// expiryWarning is the same week as in the chart's alert.
const expiryWarning = 7 * 24 * time.Hour

func ready(pods []*corev1.Pod) []*corev1.Pod {
	return slices.DeleteFunc(slices.Clone(pods), func(pod *corev1.Pod) bool { return !cluster.Ready(pod) })
}

func (s *state) versions(r *Report) check.Check {
	count := func(pods []*corev1.Pod) map[string]int {
		counts := map[string]int{}
		for _, pod := range pods {
			counts[cmp.Or(cluster.Version(pod), "unknown")]++
		}
		return counts
	}
	v := &r.Versions
	v.Webhook, v.Agent = count(s.webhooks.Value), count(s.nodes.Agents)
	summary := "CLI " + v.CLI
	if s.Install.Absent() {
		return check.New(check.Note, NotInstalled, summary+"; podcreds is not installed in this cluster")
	}
	all := maps.Clone(v.Webhook)
	maps.Copy(all, v.Agent)
	if leader := s.Install.Leader.Value; leader != nil && leader.Active() && len(v.Webhook) == 0 {
		v.Webhook[leader.Version] = 1
	}
	summary += describeVersions("webhook", v.Webhook) + describeVersions("agent", v.Agent)
	if len(all) > 1 {
		return check.New(check.Warning, VersionsDiffer, summary, "An upgrade is under way, or has stalled.")
	}
	return check.New(check.OK, "", summary)
}

func describeVersions(program string, counts map[string]int) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s (%d)", name, counts[name]))
	}
	if len(parts) == 0 {
		return ""
	}
	return "; " + program + " " + strings.Join(parts, ", ")
}

func (s *state) kubectl(words ...string) check.Command {
	return s.Command.Kubectl(append([]string{"-n", s.Install.Namespace}, words...)...)
}

func (s *state) webhookLog() check.Fix {
	return check.Fix{Text: "Read the webhook's log:", Command: s.kubectl("logs", "-l", s.Install.Webhooks().Labels, "--tail=50")}
}

func (s *state) webhook() check.Check {
	if err := errors.Join(s.Install.Config.Err, s.webhooks.Err, s.Install.Leader.Err); err != nil {
		return unreadable(err)
	}
	config, leader, replicas := s.Install.Config.Value, s.Install.Leader.Value, s.webhooks.Value
	if config == nil {
		return check.New(check.Problem, explain.ConfigurationMissing, "it runs, but the MutatingWebhookConfiguration podcreds has been deleted", "No new pod reaches the webhook.").
			With(check.Fix{Text: "Apply the chart again, with helm upgrade or a sync."})
	}
	if len(config.Webhooks) == 0 {
		return check.New(check.Problem, WebhookDown, "the configuration podcreds holds no webhook").With(check.Fix{Text: "Install the chart again."})
	}
	policy, up := config.Webhooks[0].FailurePolicy, len(ready(replicas))
	result := check.New(check.OK, "", fmt.Sprintf("%d of %d Ready in %s, failure policy %s", up, len(replicas), s.Install.Namespace, policy))
	for _, pod := range replicas {
		if !cluster.Ready(pod) {
			result.Level, result.Cause = check.Warning, WebhookDown
			reason, _ := cluster.NotReady(pod, nil)
			result.Details = append(result.Details, pod.Name+": "+reason)
		}
	}
	switch {
	case !config.InCluster():
		result.Summary = "runs outside the cluster, failure policy " + policy
	case up == 0:
		result.Level, result.Cause = check.Problem, WebhookDown
		effect := map[string]string{"Fail": "refused", "Ignore": "admitted unwired"}[policy]
		result.Details = append(result.Details, "New pods are "+effect+".")
		return result.With(check.Fix{Text: "See why:", Command: s.kubectl("describe", "pods", "-l", s.Install.Webhooks().Labels)})
	}
	if leader == nil || !leader.Active() {
		result.Level, result.Cause = check.Problem, NoLeader
		result.Details = append(result.Details, "No replica holds the lease, so the mirror and repair stand still.")
		return result.With(s.webhookLog())
	}
	return result
}

func (s *state) certificate(r *Report) check.Check {
	if err := errors.Join(s.Install.Config.Err, s.Install.Leader.Err); err != nil {
		return unreadable(err)
	}
	invalid := func(summary string) check.Check {
		return check.New(check.Problem, CertificateInvalid, summary, "The API server cannot call the webhook.").With(s.webhookLog())
	}
	for _, entry := range s.Install.Config.Value.Webhooks {
		// A bundle that does not parse holds no authority.
		authorities, _ := cert.ParseCertsPEM(entry.ClientConfig.CABundle)
		if !slices.ContainsFunc(authorities, func(ca *x509.Certificate) bool { return s.Now.Before(ca.NotAfter) }) {
			return invalid("the configuration's caBundle holds no valid certificate")
		}
	}
	leader := s.Install.Leader.Value
	if leader == nil || !leader.Active() || leader.CertificateExpires.IsZero() {
		return check.New(check.Unknown, NoLeader, "no leader reports it")
	}
	r.CertificateExpires = leader.CertificateExpires
	left := leader.CertificateExpires.Sub(s.Now)
	switch {
	case left <= 0:
		return invalid("expired " + check.Span(-left) + " ago")
	case left < expiryWarning:
		return check.New(check.Warning, CertificateExpiring, "expires in "+check.Span(left)).With(s.webhookLog())
	}
	return check.New(check.OK, "", "valid for another "+check.Span(left))
}

func (s *state) mirror(r *Report) check.Check {
	leader := s.Install.Leader.Value
	switch {
	case s.Install.Leader.Err != nil:
		return unreadable(s.Install.Leader.Err)
	case leader != nil && leader.Mirror == nil:
		return check.New(check.Note, "", "off, since no EKS cluster name is set")
	case leader == nil || !leader.Active():
		return check.New(check.Unknown, NoLeader, "no leader runs it")
	}
	m := leader.Mirror
	r.MirrorListedAt = m.ListedAt
	var details []string
	if m.Error != "" {
		details = []string{m.Error}
	}
	switch {
	case s.settings().Level == check.Problem && m.Error != "":
		return check.New(check.Note, "", "cannot work with the settings above", details...)
	case m.PermissionMissing:
		return s.mirrorPermission(leader, details)
	case m.ListedAt.IsZero() && m.Error == "":
		return check.New(check.Unknown, MirrorStale, "the first listing is under way")
	case m.ListedAt.IsZero():
		return check.New(check.Problem, MirrorStale, "this leader has no complete listing", details...).With(s.webhookLog())
	}
	result := check.New(check.OK, "", check.Count(m.Associations, "EKS association")+", listed "+check.Span(leader.MirrorAge())+" ago", details...)
	switch {
	case leader.MirrorAge() >= cluster.StaleMirror:
		result.Level = check.Problem
	case m.Error != "":
		result.Level = check.Warning
	default:
		return result
	}
	result.Cause = MirrorStale
	return result.With(s.webhookLog())
}

func (s *state) mirrorPermission(leader *cluster.Leader, details []string) check.Check {
	const lost = "Wired pods still get credentials. A pod created just after its association can be missed and is not repaired, and a role change waits for the next renewal."
	return check.New(check.Problem, MirrorPermission, "the webhook may not read EKS's associations", append(details, lost)...).With(check.Fix{
		Text:   "Give a role that trusts pods.eks.amazonaws.com this policy:",
		Policy: check.Allow(check.Statement{Action: []string{"eks:ListPodIdentityAssociations", "eks:DescribePodIdentityAssociation"}, Resource: "*"}),
	}, check.Fix{
		Text:    "Associate it with the webhook's service account, unless that is done. The webhook needs no restart:",
		Command: check.CreateAssociation(leader.Wiring.Region, leader.ClusterName, s.Install.Namespace, "podcreds-webhook"),
	})
}
