package cluster

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

// Install is what the cluster says about podcreds. A value that was read and is nil does not exist.
type Install struct {
	Namespace string
	Config    Read[*Configuration]
	// Unregistered is set if the webhook runs but its configuration does not exist.
	Unregistered bool
	Leader       Read[*Leader]
	// Settings are the leader's, or else the defaults.
	Settings wiring.Settings
	// Roles is the AWS webhook's ConfigMap, if the webhook uses it.
	Roles    wiring.RoleMap
	RolesErr error
}

// Configuration is the MutatingWebhookConfiguration.
type Configuration struct {
	Object
	Webhooks []struct {
		FailurePolicy string `json:"failurePolicy"`
		ClientConfig  struct {
			CABundle []byte    `json:"caBundle"`
			Service  *kube.Key `json:"service"`
		} `json:"clientConfig"`
	} `json:"webhooks"`
}

// InCluster reports whether the webhook runs in pods, and not at a URL.
func (c *Configuration) InCluster() bool {
	return len(c.Webhooks) > 0 && c.Webhooks[0].ClientConfig.Service != nil
}

// Leader is the report of the webhook replica that last held the lease.
type Leader struct {
	leaderreport.Webhook
	// Holder is empty once the lease has been given up.
	Holder    string
	RenewedAt time.Time
}

const (
	// leaseSlack covers the lease's own duration and a workstation's clock.
	leaseSlack = 2 * time.Minute
	// StaleMirror is many times what listing 5,000 associations takes within the call budget.
	StaleMirror = 5 * time.Minute
)

// Active reports whether the replica still leads.
func (l *Leader) Active() bool { return l.Holder != "" && time.Since(l.RenewedAt) < leaseSlack }

// MirrorAge compares two times of the leader's own clock.
func (l *Leader) MirrorAge() time.Duration { return l.RenewedAt.Sub(l.Mirror.ListedAt) }

type lease struct {
	Object
	Spec struct {
		HolderIdentity string    `json:"holderIdentity"`
		RenewTime      time.Time `json:"renewTime"`
	} `json:"spec"`
}

// Install finds podcreds by the names that the chart fixes.
func (c *Client) Install(ctx context.Context) *Install {
	i := &Install{Settings: wiring.Defaults()}
	configurations := kube.Resource{Group: "admissionregistration.k8s.io", Version: "v1", Plural: "mutatingwebhookconfigurations"}
	i.Config = Result(GetNarrow[Configuration](ctx, c, configurations, kube.Key{Name: "podcreds"}))
	if config := i.Config.Value; config != nil && config.InCluster() {
		i.Namespace = config.Webhooks[0].ClientConfig.Service.Namespace
	}
	missing := i.Config.Value == nil && i.Config.Err == nil
	if missing {
		// Whoever may not list pods everywhere still has the Lease to go by.
		replicas, _ := List[corev1.Pod](ctx, c, i.Webhooks())
		if at := slices.IndexFunc(replicas, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp == nil }); at >= 0 {
			i.Namespace, i.Unregistered = replicas[at].Namespace, true
		}
	}
	i.Namespace = cmp.Or(c.InstallNamespace, i.Namespace, metav1.NamespaceSystem)
	i.Leader = Result(c.leader(ctx, i.Namespace))
	if i.Unregistered = i.Unregistered || missing && i.Leader.Value != nil && i.Leader.Value.Active(); i.Absent() {
		// An uninstall leaves the Lease behind, with no holder.
		i.Leader = Read[*Leader]{}
	}
	if i.Leader.Value == nil {
		return i
	}
	i.Settings = i.Leader.Value.Wiring
	if i.Leader.Value.WatchesRoleMap {
		var roles *corev1.ConfigMap
		if roles, i.RolesErr = Get[corev1.ConfigMap](ctx, c, "configmaps", i.Namespace, wiring.RoleMapName); roles != nil {
			i.Roles, i.RolesErr = wiring.ParseRoleMap(roles.Data[wiring.RoleMapKey])
		}
	}
	return i
}

func (c *Client) leader(ctx context.Context, namespace string) (*Leader, error) {
	leases := kube.Resource{Group: "coordination.k8s.io", Version: "v1", Plural: "leases"}
	l, err := GetNarrow[lease](ctx, c, leases, kube.Key{Namespace: namespace, Name: leaderreport.Lease})
	if l == nil || l.Metadata.Annotations[leaderreport.Annotation] == "" {
		return nil, err
	}
	published, err := leaderreport.Parse(l.Metadata.Annotations)
	if err != nil {
		return nil, err
	}
	return &Leader{Webhook: *published, Holder: l.Spec.HolderIdentity, RenewedAt: l.Spec.RenewTime}, nil
}

// Absent reports that podcreds is known not to be installed.
func (i *Install) Absent() bool {
	return i.Config.Value == nil && i.Config.Err == nil && !i.Unregistered
}

// Reviews reports whether the pods of a namespace reach the webhook, as far as is known.
func (i *Install) Reviews(namespace *corev1.Namespace) bool {
	if i.Leader.Value == nil || namespace == nil {
		return true
	}
	selector, err := labels.Parse(i.Leader.Value.NamespaceSelector)
	return err != nil || selector.Matches(labels.Set(namespace.Labels))
}

// WrongCluster returns the facts if EKS has told the webhook that its cluster does not exist.
func (i *Install) WrongCluster() *report.Facts {
	l := i.Leader.Value
	if l == nil || !l.Active() || l.Mirror == nil || !l.Mirror.NoSuchCluster {
		return nil
	}
	return &report.Facts{Cause: report.WrongCluster, Cluster: l.ClusterName, Region: cmp.Or(l.Wiring.Region, "its region"), Detail: "EKS says that there is no such cluster"}
}

// KnowsEKS reports whether an account with no MirroredAssociation has no EKS association.
func (i *Install) KnowsEKS() bool {
	l := i.Leader.Value
	return l != nil && !l.IdentitiesFile && (l.Mirror == nil || l.Active() && !l.Mirror.PermissionMissing && l.MirrorAge() < StaleMirror)
}

func (i *Install) component(name string) Query {
	return Query{Resource: "pods", Namespace: i.Namespace, Labels: "app.kubernetes.io/name=podcreds,app.kubernetes.io/component=" + name, Fields: []string{Unfinished}}
}

// Agents selects the agents' pods.
func (i *Install) Agents() Query { return i.component("agent") }

// Webhooks selects the webhook's pods.
func (i *Install) Webhooks() Query { return i.component("webhook") }

// AWSAgents selects the pods of the eks-pod-identity-agent add-on.
func AWSAgents() Query {
	return Query{Resource: "pods", Namespace: metav1.NamespaceSystem, Labels: "app.kubernetes.io/name=eks-pod-identity-agent", Fields: []string{Unfinished}}
}

// Serving picks among one node's agents, of which an upgrade leaves two for a while. It is nil if there is none.
func Serving(agents []*corev1.Pod) *corev1.Pod {
	if len(agents) == 0 {
		return nil
	}
	return agents[max(0, slices.IndexFunc(agents, func(pod *corev1.Pod) bool { return Ready(pod) && pod.DeletionTimestamp == nil }))]
}

// Version returns the version that one of our pods is labelled with.
func Version(pod *corev1.Pod) string { return pod.Labels["app.kubernetes.io/version"] }

// SaysUnwired matches the webhook's Event about a pod that lacks its wiring.
func SaysUnwired(event *corev1.Event) bool {
	return event.Source.Component == report.WebhookComponent && event.Reason == report.ReasonNotWired
}
