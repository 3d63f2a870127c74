package explain

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/kube"
)

// policies are the network policies that may apply in one namespace.
type policies struct {
	standard []*standardPolicy
	cilium   []*ciliumPolicy
	onCilium bool
}

type standardPolicy struct {
	cluster.Object
	Spec networkingv1.NetworkPolicySpec `json:"spec"`
}

type ciliumPolicy struct {
	cluster.Object
	Spec  ciliumRule   `json:"spec"`
	Specs []ciliumRule `json:"specs"`
}

type ciliumRule struct {
	EndpointSelector *metav1.LabelSelector `json:"endpointSelector"`
	Egress           []struct {
		ToEntities []string `json:"toEntities"`
	} `json:"egress"`
}

func readPolicies(ctx context.Context, c *cluster.Client, namespace string) (policies, error) {
	query := func(group, version, plural, namespace string) kube.Query {
		return kube.Query{Resource: kube.Resource{Group: group, Version: version, Plural: plural}, Namespace: namespace}
	}
	standard, err := cluster.ListNarrow[standardPolicy](ctx, c, query("networking.k8s.io", "v1", "networkpolicies", namespace))
	p := policies{standard: standard, onCilium: c.Serves(ctx, "cilium.io")}
	if !p.onCilium {
		return p, err
	}
	own, ownErr := cluster.ListNarrow[ciliumPolicy](ctx, c, query("cilium.io", "v2", "ciliumnetworkpolicies", namespace))
	wide, wideErr := cluster.ListNarrow[ciliumPolicy](ctx, c, query("cilium.io", "v2", "ciliumclusterwidenetworkpolicies", ""))
	p.cilium = slices.Concat(own, wide)
	return p, errors.Join(err, ownErr, wideErr)
}

// blocking names the policies that limit the pod's egress, unless one of them lets it reach the agent.
func (p policies) blocking(pod *corev1.Pod, agent netip.AddrPort) []check.Fix {
	var limiting []string
	for _, policy := range p.standard {
		if !slices.Contains(policy.Spec.PolicyTypes, networkingv1.PolicyTypeEgress) || !selects(&policy.Spec.PodSelector, pod.Labels) {
			continue
		}
		if slices.ContainsFunc(policy.Spec.Egress, func(rule networkingv1.NetworkPolicyEgressRule) bool { return p.allows(rule, agent) }) {
			return nil
		}
		limiting = append(limiting, policy.Metadata.Name)
	}
	identity := labels.Merge(pod.Labels, labels.Set{
		"io.kubernetes.pod.namespace": pod.Namespace, "io.cilium.k8s.policy.serviceaccount": pod.Spec.ServiceAccountName,
	})
	for _, policy := range p.cilium {
		for _, rule := range append([]ciliumRule{policy.Spec}, policy.Specs...) {
			if len(rule.Egress) == 0 || !selects(withoutSources(rule.EndpointSelector), identity) {
				continue
			}
			if rule.allowsHost() {
				return nil
			}
			limiting = append(limiting, policy.Metadata.Name)
		}
	}
	lead := "policy " + few(slices.Compact(limiting)) + " limits the pod's egress"
	switch {
	case len(limiting) == 0:
		return nil
	case p.onCilium:
		return []check.Fix{{Cause: CiliumPolicy, Text: fmt.Sprintf(
			"%s, and Cilium counts the agent's address as the host, which no CIDR rule matches. Allow toEntities: [host] on TCP port %d.", lead, agent.Port())}}
	}
	return []check.Fix{{Cause: NetworkPolicy, Text: fmt.Sprintf("%s. Allow the ipBlock %s on TCP port %d.",
		lead, netip.PrefixFrom(agent.Addr(), agent.Addr().BitLen()), agent.Port())}}
}

func selects(selector *metav1.LabelSelector, set labels.Set) bool {
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	return err == nil && parsed.Matches(set)
}

// withoutSources drops the prefixes, such as k8s:, that Cilium allows on keys.
func withoutSources(selector *metav1.LabelSelector) *metav1.LabelSelector {
	if selector == nil {
		return nil
	}
	bare := func(key string) string { return key[strings.Index(key, ":")+1:] }
	plain := &metav1.LabelSelector{MatchLabels: map[string]string{}, MatchExpressions: slices.Clone(selector.MatchExpressions)}
	for key, value := range selector.MatchLabels {
		plain.MatchLabels[bare(key)] = value
	}
	for i, expression := range plain.MatchExpressions {
		plain.MatchExpressions[i].Key = bare(expression.Key)
	}
	return plain
}

func (r ciliumRule) allowsHost() bool {
	for _, egress := range r.Egress {
		if slices.ContainsFunc(egress.ToEntities, func(entity string) bool { return entity == "host" || entity == "cluster" || entity == "all" }) {
			return true
		}
	}
	return false
}

func (p policies) allows(rule networkingv1.NetworkPolicyEgressRule, agent netip.AddrPort) bool {
	hasAgent := func(cidr string) bool { return covers(cidr, agent.Addr()) }
	peer := func(to networkingv1.NetworkPolicyPeer) bool {
		return !p.onCilium && to.IPBlock != nil && hasAgent(to.IPBlock.CIDR) && !slices.ContainsFunc(to.IPBlock.Except, hasAgent)
	}
	port := func(allowed networkingv1.NetworkPolicyPort) bool {
		if allowed.Protocol != nil && *allowed.Protocol != corev1.ProtocolTCP {
			return false
		}
		wanted := int32(agent.Port())
		return allowed.Port == nil || allowed.Port.Type == intstr.Int &&
			allowed.Port.IntVal <= wanted && wanted <= *cmp.Or(allowed.EndPort, &allowed.Port.IntVal)
	}
	return (len(rule.To) == 0 || slices.ContainsFunc(rule.To, peer)) && (len(rule.Ports) == 0 || slices.ContainsFunc(rule.Ports, port))
}
