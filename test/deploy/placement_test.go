package deploy

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/webhook"
)

func full(t *testing.T) manifest { return renderFile(t, string(Read(t, fullValues))) }

// flag returns the last value that a pod gives a flag.
func flag(pod corev1.PodSpec, name string) (value string) {
	for _, arg := range pod.Containers[0].Args {
		if text, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			value = text
		}
	}
	return value
}

func TestCommonMetadataReachesEverything(t *testing.T) {
	t.Parallel()
	m := render(t, "--values="+Path(t, fullValues), "webhook.certManager.enabled=true")
	all := map[string]metav1.ObjectMeta{
		"agent's pods":   object[appsv1.DaemonSet](t, m, "DaemonSet/podcreds-agent").Spec.Template.ObjectMeta,
		"webhook's pods": object[appsv1.Deployment](t, m, "Deployment/podcreds-webhook").Spec.Template.ObjectMeta,
		"the Secret":     object[corev1.Secret](t, full(t), "Secret/podcreds-webhook-tls").ObjectMeta,
	}
	for key, document := range m.objects(t) {
		var o metav1.PartialObjectMetadata
		if err := yaml.Unmarshal(document, &o); err != nil {
			t.Fatal(err)
		}
		all[key] = o.ObjectMeta
	}
	for key, meta := range all {
		if meta.Labels["cost-center"] != "4711" || meta.Labels["app.kubernetes.io/name"] != "podcreds" || meta.Annotations["example.com/owner"] != "{{ platform }}: #1\n" {
			t.Errorf("%s has %v and %v", key, meta.Labels, meta.Annotations)
		}
	}
	for key, want := range map[string]string{
		"ServiceAccount/podcreds-agent": "example.com/audited=true", "ServiceAccount/podcreds-webhook": "example.com/team=platform",
		"webhook's pods": "eks.amazonaws.com/compute-type=ec2",
	} {
		if name, value, _ := strings.Cut(want, "="); all[key].Annotations[name] != value {
			t.Errorf("%s lacks %s", key, want)
		}
	}
}

func TestUsersPlacementAddsToTheCharts(t *testing.T) {
	t.Parallel()
	m := full(t)
	agent, hook := agentPod(t, m), webhookPod(t, m)
	const notOurs = "{eks.amazonaws.com/compute-type NotIn [auto fargate hybrid]}"
	terms := fmt.Sprint(agent.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms)
	if want := "[{[{generation Gt [5]} " + notOurs + "] []} {[{spot In [true]} " + notOurs + "] []}]"; terms != want {
		t.Errorf("the agent's terms are %s", terms)
	}
	if hook.Affinity.PodAntiAffinity == nil || hook.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution == nil {
		t.Errorf("the webhook's affinity is %v", hook.Affinity)
	}
	if spread := hook.TopologySpreadConstraints; len(spread) != 1 || spread[0].MaxSkew != 2 || spread[0].LabelSelector.MatchLabels["app.kubernetes.io/component"] != "webhook" {
		t.Errorf("the webhook's spread is %v", spread)
	}
	for _, pod := range []corev1.PodSpec{agent, hook} {
		for _, taint := range []string{corev1.TaintNodeNotReady, "podcreds.io/agent-not-ready", "startup-taint.cluster-autoscaler.kubernetes.io/podcreds-agent-not-ready"} {
			if !slices.ContainsFunc(pod.Tolerations, func(o corev1.Toleration) bool { return o.Key == taint && o.Operator == corev1.TolerationOpExists }) {
				t.Errorf("%s does not tolerate %s", pod.ServiceAccountName, taint)
			}
		}
		if got := fmt.Sprint(pod.ImagePullSecrets); got != "[{third} {second} {first}]" {
			t.Errorf("%s pulls with %s", pod.ServiceAccountName, got)
		}
	}
}

func TestUsersVariableReplacesTheCharts(t *testing.T) {
	t.Parallel()
	m := full(t)
	got := slices.DeleteFunc(slices.Concat(settings(agentPod(t, m)), settings(webhookPod(t, m))), func(setting string) bool {
		return !strings.HasPrefix(setting, "NO_PROXY=") && !strings.HasPrefix(setting, "AWS_EC2") && !strings.HasPrefix(setting, "AWS_REGION=")
	})
	const direct = "NO_PROXY=localhost,169.254.0.0/16,fd00:ec2::/32,$(KUBERNETES_SERVICE_HOST),.internal,10.0.0.0/8"
	if want := []string{"AWS_REGION=eu-west-1", direct + ",.corp", direct, "AWS_EC2_METADATA_DISABLED=false", "AWS_REGION="}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestTheWebhookIsToldWhichNamespacesItSees(t *testing.T) {
	t.Parallel()
	m := full(t)
	told, err := labels.Parse(flag(webhookPod(t, m), "namespace-selector"))
	if err != nil {
		t.Fatal(err)
	}
	entries := object[registrationv1.MutatingWebhookConfiguration](t, m, "MutatingWebhookConfiguration/podcreds").Webhooks
	for text, want := range map[string]int{
		"podcreds=true,team=a": 1, "podcreds=true,team=a,kubernetes.io/metadata.name=karpenter": 1, "kubernetes.io/metadata.name=karpenter": 0,
		"podcreds=true": 0, "podcreds=true,team=a,tier=0": 0, "podcreds=true,team=a,frozen=": 0,
	} {
		namespace, err := labels.ConvertSelectorToLabelsMap(text)
		if err != nil {
			t.Fatal(err)
		}
		calls := 0
		for _, entry := range entries {
			if selector, err := metav1.LabelSelectorAsSelector(entry.NamespaceSelector); err == nil && selector.Matches(namespace) && entry.Rules[0].Resources[0] == "pods" {
				calls++
			}
		}
		if calls != want || told.Matches(namespace) != (want > 0) {
			t.Errorf("%s: %d entries match, want %d; the flag is %s", text, calls, want, told)
		}
	}
}

func TestLookUpsEndBeforeTheAPIServerGivesUp(t *testing.T) {
	t.Parallel()
	for _, value := range []string{"null", "2", "3", "4"} {
		m := render(t, "webhook.timeoutSeconds="+value)
		text := flag(webhookPod(t, m), "lookup-timeout")
		if text == "" {
			text = webhook.Command().Flags().Lookup("lookup-timeout").DefValue
		}
		lookUp, err := time.ParseDuration(text)
		seconds := *object[registrationv1.MutatingWebhookConfiguration](t, m, "MutatingWebhookConfiguration/podcreds").Webhooks[0].TimeoutSeconds
		if err != nil || lookUp+time.Second > time.Duration(seconds)*time.Second {
			t.Errorf("look-ups take %s of %d s: %v", text, seconds, err)
		}
	}
}
