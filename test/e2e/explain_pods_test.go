//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/explain"
	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/awsemu"
)

const (
	staticKey = "AKIASTATICKEYINTHEENV"
	// explained holds a pod for each case, and an account of the same name.
	explained = "explained"
)

// asker returns a pod that asks until it has credentials and then stays, with a new account of its name.
func (c *cluster) asker(name string) *corev1.Pod {
	c.t.Helper()
	_, err := c.Client.CoreV1().ServiceAccounts(explained).Create(c.t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	c.check(err)
	pod := c.pod(explained, name, "sh", "-c", "until workload whoami; do sleep 10; done; exec sleep 3600")
	pod.Spec.ServiceAccountName = name
	return pod
}

// createWired tries again where a busy webhook misses a pod, which under Ignore it may.
func (c *cluster) createWired(pod *corev1.Pod) (created *corev1.Pod) {
	c.t.Helper()
	c.await("pod "+pod.Name+" to be wired", func() error {
		if created = c.create(pod); credentialsURL(created) != "" {
			return nil
		}
		c.check(c.Client.CoreV1().Pods(pod.Namespace).Delete(c.t.Context(), pod.Name, *metav1.NewDeleteOptions(0)))
		return fmt.Errorf("it has the variables %v", created.Spec.Containers[0].Env)
	})
	return created
}

func explainArgs(pod *corev1.Pod, more ...string) []string {
	return append([]string{"-n", pod.Namespace, pod.Name}, more...)
}

// startExplainCases starts, all at once, the pods whose trouble is their own.
func (c *cluster) startExplainCases() map[string]*corev1.Pod {
	c.t.Helper()
	c.namespace(explained, lateBinding+"=true")
	c.AWS.PutRole(awsemu.Role{ARN: "distrusted"})
	c.AWS.Set(func(s *awsemu.Settings) {
		s.Intercept = func(call awsemu.Call) *awsemu.Error {
			if call.Action == awsemu.AssumeRoleForPodIdentity && call.ServiceAccount == "throttled" {
				return &awsemu.Throttled
			}
			return nil
		}
	})
	c.AWS.Associate("other-team", "misplaced", "misplaced")
	associated := []string{"healthy", "distrusted", "throttled", "skipped", "irsa", "keys", "silent"}
	for _, name := range slices.Concat(associated, []string{"denied", "stranded", "missed"}) {
		c.AWS.Associate(explained, name, name)
	}
	c.awaitMirror(awsemu.RoleARN("missed"))
	c.apply(`
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {namespace: explained, name: deny-egress}
spec: {podSelector: {matchLabels: {app: silent}}, policyTypes: [Egress]}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: explained, name: proxy-settings}
data: {HTTP_PROXY: "http://127.0.0.1:3128"}`)

	pods := map[string]*corev1.Pod{}
	for _, name := range append(associated, "unassociated", "misplaced") {
		pod := c.asker(name)
		main := &pod.Spec.Containers[0]
		switch name {
		case "skipped":
			pod.Labels[wiring.SkipLabel] = "true"
			pods[name] = c.create(pod)
			continue
		case "irsa":
			main.Env = append(main.Env, corev1.EnvVar{Name: wiring.EnvRoleARN, Value: awsemu.RoleARN("old")},
				corev1.EnvVar{Name: wiring.EnvWebIdentityFile, Value: "/var/run/secrets/kubernetes.io/serviceaccount/token"})
		case "keys":
			main.Env = append(main.Env, corev1.EnvVar{Name: "AWS_ACCESS_KEY_ID", Value: staticKey}, corev1.EnvVar{Name: "AWS_SECRET_ACCESS_KEY", Value: staticKey})
		case "silent":
			// A proxy that the webhook cannot see takes its request. The sidecar and the policy are only signs: nothing here enforces them.
			main.EnvFrom = []corev1.EnvFromSource{{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "proxy-settings"}}}}
			pod.Spec.Containers = append(pod.Spec.Containers, corev1.Container{Name: "istio-proxy", Image: workloadImage})
		}
		pods[name] = c.createWired(pod)
	}
	return pods
}

// askedFor fails unless AWS gave the request id to a call for the pod.
func (c *cluster) askedFor(pod *corev1.Pod, found explain.Pod) {
	c.t.Helper()
	c.await("AWS's record of the last exchange", func() error {
		if found.LastExchange == nil || c.AWS.Count(func(call awsemu.Call) bool {
			return call.PodUID == string(pod.UID) && call.RequestID == found.LastExchange.RequestID
		}) != 1 {
			return fmt.Errorf("AWS had no such call for %s: %+v", pod.Name, found.LastExchange)
		}
		return nil
	})
}

func (c *cluster) explainHealthy(pod *corev1.Pod) {
	c.awaitLog(pod, ":assumed-role/healthy/")
	found := c.awaitExplained(explainArgs(pod), "", 0, "podcreds "+imageTag+" applied rule", "has "+awsemu.RoleARN("healthy")+" until ")
	if found.Credentials == nil {
		c.t.Fatalf("no credentials in %+v", found)
	}
	c.askedFor(pod, found)
	session, ok := c.AWS.Session(found.Credentials.AccessKeyID)
	if !ok || session.PodUID != string(pod.UID) || !session.Expiration.Equal(found.Credentials.Expires) || session.RoleARN != found.Credentials.Role {
		c.t.Errorf("explain shows %+v, but AWS issued %s until %s to %q", found.Credentials, session.RoleARN, session.Expiration, session.Pod)
	}
	c.awaitExplained([]string{"-n", explained, "sa/healthy"}, "", 0, awsemu.RoleARN("healthy"))
	c.awaitStatus("agents", "", "serving on 2 of 2 nodes")
}

func (c *cluster) explainCases(pods map[string]*corev1.Pod) {
	c.awaitLog(pods["silent"], "127.0.0.1:3128")
	for _, test := range []struct {
		pod     string
		cause   check.Cause
		fromAWS bool
		texts   []string
	}{
		{"unassociated", "NoAssociation", true, []string{"AWS request id", "no restart",
			"aws eks create-pod-identity-association --region us-west-2 --cluster-name test --namespace explained --service-account unassociated"}},
		{"misplaced", explain.AssociationElsewhere, true, []string{"is in namespace other-team, not in explained", "AWS request id"}},
		{"distrusted", "TrustRefused", true, []string{awsemu.RoleARN("distrusted"), `"Service": "pods.eks.amazonaws.com"`, `"sts:TagSession"`}},
		{"throttled", "Throttled", true, []string{"is throttling the AWS account"}},
		{"skipped", explain.SkipLabel, false, []string{wiring.SkipLabel}},
		{"irsa", explain.ShadowedByIRSA, false, []string{wiring.EnvRoleARN}},
		{"keys", explain.ShadowedByKeys, false, []string{"AWS_ACCESS_KEY_ID"}},
		{"silent", explain.NoRequest, false, []string{"OldSDK:", "Mesh:", "NetworkPolicy: policy deny-egress", "HTTP_PROXY", "configmap/proxy-settings"}},
	} {
		c.t.Run(test.pod, func(t *testing.T) {
			c, pod := c.in(t), pods[test.pod]
			code := 1
			if test.cause == explain.NoRequest {
				code = 3
			}
			if found := c.awaitExplained(explainArgs(pod), test.cause, code, test.texts...); test.fromAWS {
				c.askedFor(pod, found)
			}
		})
	}
}

// explainFromEvents asks as a tenant, and as a user with the chart's role, which lacks port-forward.
func (c *cluster) explainFromEvents(pods map[string]*corev1.Pod) {
	c.kubectl("-n", explained, "create", "rolebinding", "tenant", "--clusterrole=view", "--user=tenant")
	c.kubectl("create", "clusterrolebinding", "auditor", "--clusterrole=podcreds-reader", "--user=auditor")
	c.await("the chart's role to be enough for status", func() error {
		if out, code := c.podcreds("status", "--as", "auditor"); code != 1 || strings.Contains(out, "you may not") || !strings.Contains(out, "pod/distrusted") {
			return errors.New(out)
		}
		return nil
	})
	for user, lacks := range map[string]string{"tenant": "list pods", "auditor": "create pods/portforward"} {
		because := fmt.Sprintf("from the pod's Events, not from the agent: you may not %s in namespace %s", lacks, system)
		c.askedFor(pods["distrusted"], c.awaitExplained(explainArgs(pods["distrusted"], "--as", user), "TrustRefused", 1, because, `"sts:TagSession"`))
		c.awaitExplained(explainArgs(pods["unassociated"], "--as", user), "NoAssociation", 1, "--cluster-name test --namespace explained", "AWS request id")
		c.awaitExplained(explainArgs(pods["silent"], "--as", user), explain.NoLiveView, 3, because, "deny-egress")
	}

	// The fix works as explain says it does.
	pod := pods["unassociated"]
	c.AWS.Associate(explained, "unassociated", "granted")
	c.await("the same pod to get its role", func() error {
		out, err := c.Run(c.t.Context(), "kubectl", "-n", explained, "exec", pod.Name, "--", "workload", "whoami")
		if err != nil {
			return err
		}
		return contains(out, ":assumed-role/granted/")
	})
	c.awaitExplained(explainArgs(pod), "", 0, "has "+awsemu.RoleARN("granted"))
	c.awaitExplained(explainArgs(pod, "--as", "tenant"), "", 0, "was given "+awsemu.RoleARN("granted"))
}
