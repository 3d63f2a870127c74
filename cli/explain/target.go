package explain

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/kube"
)

// Kind is a kind of object that can be explained.
type Kind struct {
	Name, Short string
	Resource    kube.Resource
}

// Kinds lists them, pods first.
func Kinds() []Kind {
	kind := func(name, short, group string) Kind {
		return Kind{name, short, kube.Resource{Group: group, Version: "v1", Plural: name + "s"}}
	}
	return []Kind{
		kind("pod", "po", ""), kind("serviceaccount", "sa", ""),
		kind("deployment", "deploy", "apps"), kind("statefulset", "sts", "apps"), kind("daemonset", "ds", "apps"),
		kind("replicaset", "rs", "apps"), kind("job", "job", "batch"), kind("cronjob", "cj", "batch"),
	}
}

// FindKind reads a kind as kubectl spells it: singular, plural or short, with or without its group.
func FindKind(text string) (Kind, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	name, group, _ := strings.Cut(text, ".")
	var known []string
	for _, kind := range Kinds() {
		if slices.Contains([]string{kind.Name, kind.Short, kind.Resource.Plural}, name) && (group == "" || group == kind.Resource.Group) {
			return kind, nil
		}
		known = append(known, kind.Name)
	}
	return Kind{}, fmt.Errorf("cannot explain a %q: use one of %s, with -n for the namespace", text, strings.Join(known, ", "))
}

// Target is the object to explain.
type Target struct {
	Kind Kind
	kube.Key
}

func (t Target) String() string { return t.Kind.Name + " " + t.Key.String() }

// ParseTarget reads POD, KIND/NAME or KIND NAME.
func ParseTarget(args []string) (Target, error) {
	words := strings.Split(strings.Join(args, "/"), "/")
	if len(words) == 1 {
		words = []string{"pod", words[0]}
	}
	name := strings.ToLower(strings.TrimSpace(words[len(words)-1]))
	if len(words) != 2 || name == "" {
		return Target{}, errors.New("name one object: POD, KIND/NAME or KIND NAME")
	}
	kind, err := FindKind(words[0])
	if err == nil && len(validation.IsDNS1123Subdomain(name)) > 0 {
		err = fmt.Errorf("%q cannot be the name of a %s", name, kind.Name)
	}
	return Target{Kind: kind, Key: kube.Key{Name: name}}, err
}

// workload is any kind that makes pods from a template.
type workload struct {
	cluster.Object
	Spec struct {
		Selector    *metav1.LabelSelector  `json:"selector"`
		Template    corev1.PodTemplateSpec `json:"template"`
		JobTemplate *struct {
			Spec struct {
				Template corev1.PodTemplateSpec `json:"template"`
			} `json:"spec"`
		} `json:"jobTemplate"`
	} `json:"spec"`
}

// pods returns the target's pods. If it has none, it returns one with no UID that stands for the next.
func (t Target) pods(ctx context.Context, c *cluster.Client) (pods []*corev1.Pod, err error) {
	var template *corev1.PodTemplateSpec
	switch t.Kind.Name {
	case "pod":
		pod, err := cluster.Get[corev1.Pod](ctx, c, "pods", t.Namespace, t.Name)
		if pod == nil {
			return nil, t.missing(ctx, c, err)
		}
		return []*corev1.Pod{pod}, nil
	case "serviceaccount":
		template, pods, err = t.accountPods(ctx, c)
	default:
		template, pods, err = t.workloadPods(ctx, c)
	}
	switch {
	case err != nil:
		return nil, err
	case len(pods) == 0:
		template.Namespace, template.Name, template.UID = t.Namespace, "", ""
		return []*corev1.Pod{{ObjectMeta: template.ObjectMeta, Spec: template.Spec}}, nil
	}
	return current(pods), nil
}

func (t Target) missing(ctx context.Context, c *cluster.Client, err error) error {
	if err != nil {
		return err
	}
	err = fmt.Errorf("there is no %s %s in namespace %s", t.Kind.Name, t.Name, t.Namespace)
	if names := c.Names(ctx, t.Kind.Resource, t.Namespace); len(names) > 0 {
		return fmt.Errorf("%w. The nearest name is %s", err, nearest(t.Name, names))
	}
	return err
}

func (t Target) accountPods(ctx context.Context, c *cluster.Client) (*corev1.PodTemplateSpec, []*corev1.Pod, error) {
	pods, err := cluster.List[corev1.Pod](ctx, c, cluster.Query{Resource: "pods", Namespace: t.Namespace, Fields: []string{"spec.serviceAccountName=" + t.Name}})
	if err == nil && len(pods) == 0 {
		if account, err := cluster.Get[corev1.ServiceAccount](ctx, c, "serviceaccounts", t.Namespace, t.Name); account == nil {
			return nil, nil, t.missing(ctx, c, err)
		}
	}
	return &corev1.PodTemplateSpec{Spec: corev1.PodSpec{ServiceAccountName: t.Name, Containers: []corev1.Container{{Name: "any"}}}}, pods, err
}

func (t Target) workloadPods(ctx context.Context, c *cluster.Client) (*corev1.PodTemplateSpec, []*corev1.Pod, error) {
	w, err := cluster.GetNarrow[workload](ctx, c, t.Kind.Resource, t.Key)
	if w == nil {
		return nil, nil, t.missing(ctx, c, err)
	}
	query := cluster.Query{Resource: "pods", Namespace: t.Namespace}
	if w.Spec.JobTemplate == nil {
		selector, err := metav1.LabelSelectorAsSelector(w.Spec.Selector)
		if err != nil {
			return nil, nil, err
		}
		query.Labels = selector.String()
		pods, err := cluster.List[corev1.Pod](ctx, c, query)
		// Selectors of different workloads may overlap.
		return &w.Spec.Template, slices.DeleteFunc(pods, func(pod *corev1.Pod) bool {
			return controller(pod) != w.Metadata.UID && cluster.Workload(pod) != t.Kind.Name+"/"+t.Name
		}), err
	}

	jobs, err := cluster.ListNarrow[cluster.Object](ctx, c, kube.Query{
		Resource: kube.Resource{Group: "batch", Version: "v1", Plural: "jobs"}, Namespace: t.Namespace, MetadataOnly: true,
	})
	if err != nil {
		return nil, nil, err
	}
	owned := map[types.UID]bool{}
	for _, job := range jobs {
		owned[job.Metadata.UID] = controller(&job.Metadata) == w.Metadata.UID
	}
	query.Labels = "batch.kubernetes.io/job-name"
	pods, err := cluster.List[corev1.Pod](ctx, c, query)
	return &w.Spec.JobTemplate.Spec.Template, slices.DeleteFunc(pods, func(pod *corev1.Pod) bool { return !owned[controller(pod)] }), err
}

func controller(object metav1.Object) types.UID {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return owner.UID
	}
	return ""
}

// current returns the pods that are still at work, those that are not Ready
// first and then the newest. If all have ended or are ending, it returns the last.
func current(pods []*corev1.Pod) []*corev1.Pod {
	slices.SortStableFunc(pods, func(a, b *corev1.Pod) int { return b.CreationTimestamp.Compare(a.CreationTimestamp.Time) })
	var unready, ready []*corev1.Pod
	for _, pod := range pods {
		switch {
		case cluster.Finished(pod) || pod.DeletionTimestamp != nil:
		case cluster.Ready(pod):
			ready = append(ready, pod)
		default:
			unready = append(unready, pod)
		}
	}
	if len(unready)+len(ready) == 0 {
		return pods[:1]
	}
	return append(unready, ready...)
}
