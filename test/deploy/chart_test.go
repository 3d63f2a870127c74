package deploy

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

func agentPod(t *testing.T, m manifest) corev1.PodSpec {
	t.Helper()
	return object[appsv1.DaemonSet](t, m, "DaemonSet/podcreds-agent").Spec.Template.Spec
}

func webhookPod(t *testing.T, m manifest) corev1.PodSpec {
	t.Helper()
	return object[appsv1.Deployment](t, m, "Deployment/podcreds-webhook").Spec.Template.Spec
}

// settings returns a pod's arguments, and its variables as NAME=value.
func settings(pod corev1.PodSpec) []string {
	all := slices.Clone(pod.Containers[0].Args)
	for _, variable := range pod.Containers[0].Env {
		all = append(all, variable.Name+"="+variable.Value)
	}
	return all
}

func TestRendersTheSameEachTimeWithNoHook(t *testing.T) {
	t.Parallel()
	first := render(t, everything...)
	if diff := cmp.Diff(string(first), string(render(t, everything...))); diff != "" {
		t.Error(diff)
	}
	for _, unwanted := range []string{"helm.sh/hook", "caBundle:", "privileged"} {
		if bytes.Contains(first, []byte(unwanted)) {
			t.Errorf("the manifest holds %q", unwanted)
		}
	}
}

// The controller keeps one timer for a DaemonSet, so it can lose the one for a second surge pod.
func TestAgentRolloutsNeedNoTimer(t *testing.T) {
	t.Parallel()
	rendered := render(t, everything...)
	for _, name := range []string{"DaemonSet/podcreds-agent", "DaemonSet/podcreds-agent-hybrid"} {
		if seconds := object[appsv1.DaemonSet](t, rendered, name).Spec.MinReadySeconds; seconds != 0 {
			t.Errorf("%s has minReadySeconds %d", name, seconds)
		}
	}
}

func TestWrongValuesAreNamed(t *testing.T) {
	t.Parallel()
	for values, want := range map[string][]string{
		"region=":          {"region is required"},
		"clustername=prod": {"clustername"},
		"clusterName=arn:aws:eks:eu-west-1:1:cluster/a": {"clusterName"},
		"webhook.failurePolicy=closed,ipFamily=6":       {"failurePolicy", "ipFamily"},
		"image.repository=registry.example/podcreds:1":  {"repository"},
		"apiServer=api.example":                         {"apiServer"},
		"webhook.replicas=0":                            {"replicas"},
		"clusterName=,agent.hybrid.enabled=true":        {"agent.hybrid.enabled needs clusterName"},
		"clusterName=,agent.enabled=false":              {"no other agent serves"},
		"webhook.certManager.issuerRef.name=mine":       {"needs webhook.certManager.enabled"},
		"tokenAudience=sts.amazonaws.com,agent.enabled=false,agent.port=9443": {
			"EKS Auth accepts no other", "agent.port must be 80", "agent.port and webhook.port are both 9443",
		},
	} {
		out, err := template(t, values)
		for _, text := range want {
			if err == nil || !strings.Contains(string(out), text) {
				t.Errorf("%s: want an error with %q, got %v: %.300s", values, text, err, out)
			}
		}
	}
}

func TestValuesReachThePrograms(t *testing.T) {
	t.Parallel()
	const direct = "NO_PROXY=localhost,169.254.0.0/16,fd00:ec2::/32,$(KUBERNETES_SERVICE_HOST),.internal"
	for values, want := range map[string]struct{ agent, webhook []string }{
		"apiServer=https://api.example": {[]string{"--kube-api=https://api.example"}, []string{"--kube-api=https://api.example"}},
		"agent.port=2780,ipFamily=ipv6": {[]string{"--port=2780"}, []string{
			"--container-credentials-full-uri=http://[fd00:ec2::23]:2780/v1/credentials",
			"AWS_CONTAINER_CREDENTIALS_FULL_URI=http://[fd00:ec2::23]:2780/v1/credentials",
		}},
		"clusterName=,tokenAudience=sts.amazonaws.com": {[]string{"--token-audience=sts.amazonaws.com"}, []string{"--container-credentials-audience=sts.amazonaws.com"}},
		"proxy.url=http://proxy:3128,proxy.noProxy={.internal}": {
			[]string{"HTTPS_PROXY=http://proxy:3128", direct}, []string{"HTTPS_PROXY=http://proxy:3128", direct},
		},
		"webhook.configMap.enabled=true,webhook.extraArgs={--token-expiration=3600},agent.extraArgs={--hold=5s}": {
			[]string{"--hold=5s"}, []string{"--watch-config-map=true", "--token-expiration=3600"},
		},
		"webhook.certManager.enabled=true": {nil, []string{"--in-cluster=false", "--tls-cert=/etc/podcreds/tls/tls.crt"}},
	} {
		m := render(t, values)
		for got, want := range map[*[]string][]string{new(settings(agentPod(t, m))): want.agent, new(settings(webhookPod(t, m))): want.webhook} {
			for _, setting := range want {
				if !slices.Contains(*got, setting) {
					t.Errorf("%s: no %s in %q", values, setting, *got)
				}
			}
		}
	}
}

func TestPodsHaveFewRights(t *testing.T) {
	t.Parallel()
	m := render(t, everything...)
	hybrid := object[appsv1.DaemonSet](t, m, "DaemonSet/podcreds-agent-hybrid").Spec.Template.Spec
	got := map[string][]string{}
	for name, pod := range map[string]corev1.PodSpec{"agent": agentPod(t, m), "hybrid": hybrid, "webhook": webhookPod(t, m)} {
		for _, container := range slices.Concat(pod.InitContainers, pod.Containers) {
			security := container.SecurityContext
			if *security.AllowPrivilegeEscalation || !*security.ReadOnlyRootFilesystem || !slices.Contains(security.Capabilities.Drop, "ALL") {
				t.Errorf("%s/%s: %v", name, container.Name, security)
			}
			for _, capability := range security.Capabilities.Add {
				got[name] = append(got[name], container.Name+" "+string(capability))
			}
			for _, port := range container.Ports {
				got[name] = append(got[name], "port "+port.Name)
			}
		}
		for _, volume := range pod.Volumes {
			if volume.HostPath != nil {
				got[name] = append(got[name], volume.HostPath.Path)
			}
		}
	}
	want := map[string][]string{
		"agent":   {"agent NET_ADMIN", "agent NET_BIND_SERVICE"},
		"hybrid":  {"agent NET_ADMIN", "agent NET_BIND_SERVICE", "/eks-hybrid/.aws"},
		"webhook": {"port https", "port metrics"},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if uid := *agentPod(t, m).SecurityContext.RunAsUser; uid != 0 {
		t.Errorf("the agent's uid is %d: it could not share its port with earlier releases", uid)
	}
}

func TestWithoutOurAgent(t *testing.T) {
	t.Parallel()
	m := render(t, "agent.enabled=false", "monitoring.podMonitor.enabled=true", "webhook.nodeSelector.role=system", "webhook.tolerations[0].key=system")
	for key := range m.objects(t) {
		if strings.Contains(key, "agent") {
			t.Errorf("the chart has %s", key)
		}
	}
	pod := webhookPod(t, m)
	if pod.NodeSelector["role"] != "system" || len(pod.Tolerations) < 2 || pod.Tolerations[len(pod.Tolerations)-1].Key != "system" {
		t.Errorf("pinning must add to the start-up tolerations: %v %v", pod.NodeSelector, pod.Tolerations)
	}
}

// The objects of cert-manager and the Prometheus operator have no schema here, so their text is kept.
func TestObjectsOfOtherOperators(t *testing.T) {
	t.Parallel()
	objects := render(t, append([]string{"webhook.certManager.enabled=true"}, everything...)...).objects(t)
	for key, texts := range map[string][]string{
		"Certificate/podcreds-webhook":          {"- podcreds-webhook.kube-system.svc\n", "secretName: podcreds-webhook-cert\n", "name: podcreds-ca\n"},
		"Issuer/podcreds-ca":                    {"secretName: podcreds-ca\n"},
		"Deployment/podcreds-webhook":           {"secretName: podcreds-webhook-cert\n"},
		"MutatingWebhookConfiguration/podcreds": {"cert-manager.io/inject-ca-from: kube-system/podcreds-webhook\n"},
		"PrometheusRule/podcreds":               {"{{ $labels.node }}"},
		"ConfigMap/podcreds-dashboard":          {`grafana_dashboard: "1"`, `"uid": "podcreds"`},
	} {
		for _, text := range texts {
			if !bytes.Contains(objects[key], []byte(text)) {
				t.Errorf("%s lacks %q", key, text)
			}
		}
	}
	if _, ok := objects["Secret/podcreds-webhook-tls"]; ok || bytes.Contains(objects["Role/podcreds-webhook"], []byte("secrets")) {
		t.Error("with cert-manager the webhook needs no Secret of its own")
	}
}

func writeFile(t *testing.T, dir, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
