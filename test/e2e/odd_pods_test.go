//go:build e2e

package e2e

import (
	"cmp"
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"podcreds.io/podcreds/test/awsemu"
)

// Each pod is one that injectors are known to break. It prints its identity once its own check has passed.
func TestOddPodsStart(t *testing.T) {
	t.Parallel()
	c := shared(t)
	namespace := c.namespace("odd")
	c.AWS.Associate(namespace, "default", "odd")
	c.kubectl("create", "secret", "generic", "own", "-n", namespace, "--from-literal=REGION=eu-north-1")
	c.kubectl("create", "configmap", "own", "-n", namespace, "--from-literal=OTHER=x")
	const secret = `automountServiceAccountToken: false, volumes: [{name: own, secret: {secretName: own}}]`
	var pods []*corev1.Pod
	for name, odd := range map[string]struct{ spec, container, check string }{
		"secret-above": {spec: secret, container: `volumeMounts: [{name: own, mountPath: /var/run/secrets}]`},
		"relative":     {spec: secret, container: `volumeMounts: [{name: own, mountPath: var//run/}]`},
		"secret-below": {spec: secret, container: `volumeMounts: [{name: own, mountPath: /var/run/secrets/pods.eks.amazonaws.com/serviceaccount/own}]`},
		"scratch-above": {
			spec:      `volumes: [{name: run, emptyDir: {}}]`,
			container: `volumeMounts: [{name: run, mountPath: /var/run}], securityContext: {readOnlyRootFilesystem: true}`,
		},
		"own-region": {
			container: `envFrom: [{prefix: AWS_, secretRef: {name: own}}, {configMapRef: {name: own}}]`,
			check:     `test "$AWS_REGION $AWS_DEFAULT_REGION $WHERE" = "eu-north-1 eu-north-1 eu-north-1"`,
		},
		"no-own-region": {
			container: `envFrom: [{configMapRef: {name: own}}, {secretRef: {name: absent, optional: true}}]`,
			check:     `test "$AWS_REGION $AWS_DEFAULT_REGION $WHERE" = "` + awsemu.Region + ` ` + awsemu.Region + ` ` + awsemu.Region + `"`,
		},
		"small-and-meshed": {
			spec:      `initContainers: [{name: istio-proxy, image: "` + workloadImage + `", restartPolicy: Always}]`,
			container: `securityContext: {runAsUser: 1000500000}, resources: {limits: {cpu: 200m, memory: 16Mi}}`,
		},
	} {
		pod := c.pod(namespace, name, "sh", "-c", cmp.Or(odd.check, "true")+" && AWS_REGION="+awsemu.Region+" exec workload whoami")
		main := &pod.Spec.Containers[0]
		c.check(errors.Join(yaml.Unmarshal([]byte("{"+odd.spec+"}"), &pod.Spec), yaml.Unmarshal([]byte("{"+odd.container+"}"), main)))
		main.Env = append(main.Env, corev1.EnvVar{Name: "WHERE", Value: "$(AWS_REGION)"})
		pod.Labels[startGate] = "5m"
		pods = append(pods, c.create(pod))
	}
	for _, pod := range pods {
		if len(pod.Spec.InitContainers) == 0 || pod.Spec.InitContainers[len(pod.Spec.InitContainers)-1].Name != "podcreds-wait" {
			t.Errorf("%s does not end its init containers with the gate", pod.Name)
		}
		c.expectRole(pod, "odd")
	}
}
