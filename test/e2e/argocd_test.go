//go:build e2e

package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/deploy"
	"podcreds.io/podcreds/test/wait"
)

// ACK's kind, less its schema, and one object to show that the webhook watches it.
const ack = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podidentityassociations.eks.services.k8s.aws}
spec:
  group: eks.services.k8s.aws
  scope: Namespaced
  names: {kind: PodIdentityAssociation, plural: podidentityassociations}
  versions:
    - {name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
---
apiVersion: eks.services.k8s.aws/v1alpha1
kind: PodIdentityAssociation
metadata: {name: earlier}
spec: {clusterName: test, namespace: default, serviceAccount: earlier, roleARN: "arn:aws:iam::111122223333:role/earlier"}
`

func TestArgoCDExample(t *testing.T) {
	t.Parallel()
	c := shared(t)
	c.apply(ack)
	c.awaitMirror("earlier")

	// Only the cluster's name and the program change: no registry is in reach.
	env, err := json.Marshal(c.AWSEnv(false))
	c.check(err)
	example := string(deploy.Read(t, "examples/argocd/app.yaml"))
	for old, replacement := range map[string]string{
		"clusterName: my-cluster":               "clusterName: " + awsemu.Cluster,
		"public.ecr.aws/aws-cli/aws-cli:latest": workloadImage + "\n          env: " + string(env),
		"aws sts get-caller-identity":           "workload whoami",
	} {
		c.check(contains(example, old))
		example = strings.ReplaceAll(example, old, replacement)
	}
	path := filepath.Join(t.TempDir(), "app.yaml")
	c.check(os.WriteFile(path, []byte(example), 0o600))

	c.kubectl("apply", "-f", path)
	start := time.Now()
	pods := c.awaitPods("reports", "app=reports", 2, func(*corev1.Pod) bool { return true })
	// However slow the machine, the pods come first.
	c.awaitRefusal(&pods[0])
	c.check(wait.Sleep(t.Context(), time.Until(start.Add(5*time.Second))))
	learnt := since(start)
	c.AWS.Associate("reports", "reports", "reports")
	for _, pod := range pods {
		c.awaitLog(&pod, ":assumed-role/reports/")
		if now := c.awaitPod(&pod, ready); now.UID != pod.UID || restarts(now) > 0 {
			t.Errorf("%s was replaced, or restarted %d times", pod.Name, restarts(now))
		}
	}
	measured(t, "apply to working pods %s, with EKS learning after %s", since(start), learnt)
}
