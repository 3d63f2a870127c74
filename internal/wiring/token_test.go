package wiring_test

import (
	"slices"
	"testing"

	"podcreds.io/podcreds/internal/wiring"
)

func TestTokenAvoidsOtherMounts(t *testing.T) {
	const usual, beside, outside = agentDir, agentDir + "-podcreds", "/aws-tokens/eks-pod-identity-token"
	for mounts, want := range map[string]string{
		`{name: secret, mountPath: /var/run/secrets}`:                                    outside,
		`{name: secret, mountPath: /run/secrets/}`:                                       outside,
		`{name: secret, mountPath: var//run/x/../secrets}`:                               outside,
		`{name: secret, mountPath: /var/run/secrets/pods.eks.amazonaws.com}`:             outside,
		`{name: secret, mountPath: /var/run/secrets-of-mine}`:                            usual,
		`{name: secret, mountPath: AGENT_DIR/ca.crt, subPath: ca.crt}`:                   beside,
		`{name: scratch, mountPath: /run/secrets/pods.eks.amazonaws.com/serviceaccount}`: beside,
		`{name: scratch, mountPath: /var/run}`:                                           usual,
		`{name: scratch, mountPath: /var/run, readOnly: true}`:                           outside,
		`{name: host, mountPath: /run}`:                                                  outside,
		`{name: host, mountPath: /var}, {name: secret, mountPath: /aws-tokens/mine}`:     "/aws-tokens-podcreds/eks-pod-identity-token",
	} {
		pod, _ := admit(t, wiring.Defaults(), wiring.Facts{EKS: true}, withSpec(
			`volumes: [{name: secret, secret: {}}, {name: scratch, emptyDir: {}}, {name: host, hostPath: {}}], containers: [{name: a, volumeMounts: [`+mounts+`]}]`))
		s, got := wiring.Defaults(), typed(pod).Spec.Containers[0].VolumeMounts
		if dir := got[len(got)-1].MountPath; dir != want || !s.Inspect(view(t, pod))[0].Wired {
			t.Errorf("%s puts the token at %s, want %s", mounts, dir, want)
		}
	}
}

func TestWindowsPathsIgnoreCase(t *testing.T) {
	pod, _ := admit(t, wiring.Defaults(), irsa(role, ""), withSpec(
		`os: {name: windows}, volumes: [{name: s, secret: {}}], containers: [{name: a, volumeMounts: [{name: s, mountPath: 'c:\VAR\Run'}]}]`))
	if file := typed(pod).Spec.Containers[0].Env[1].Value; file != `C:\aws-tokens\aws-iam-token\token` {
		t.Errorf("the token is at %s", file)
	}
}

func TestUnwired(t *testing.T) {
	const (
		static = `env: [{name: AGENT_URI_VAR, value: "AGENT_URL"}, {name: AGENT_FILE_VAR, value: /t/token}], volumeMounts: [{name: t, mountPath: /t}]`
		// The VPC CNI's add-on can wire only the container that calls AWS.
		awsNode = `spec: {initContainers: [{name: aws-vpc-cni-init}], containers: [{name: aws-node, ` + static + `}, {name: aws-eks-nodeagent}],
volumes: [{name: t, projected: {sources: [{serviceAccountToken: {path: token, audience: pods.eks.amazonaws.com}}]}}]}`
	)
	s := wiring.Defaults()
	for pod, want := range map[string][]string{
		`metadata: {}, ` + awsNode: nil,
		`metadata: {labels: {eks.amazonaws.com/pod-identity: enabled}}, ` + awsNode:                                             {"aws-vpc-cni-init", "aws-eks-nodeagent"},
		`metadata: {}, spec: {containers: [{name: bare}, {name: elsewhere, env: [{name: AGENT_FILE_VAR, value: /nothing}]}]}`:   {"bare"},
		`metadata: {}, spec: {containers: [{name: a, env: [{name: AGENT_FILE_VAR, value: AGENT_DIR/eks-pod-identity-token}]}]}`: {"a"},
	} {
		if got := s.Unwired(view(t, fromYAML("{"+pod+"}"))); !slices.Equal(got, want) {
			t.Errorf("%s gives %v, want %v", pod, got, want)
		}
	}
}
