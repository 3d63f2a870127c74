package explain

import (
	"cmp"
	"encoding/json"
	"errors"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/leaderreport"
	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/internal/wiring"
)

const role = "arn:aws:iam::111122223333:role/app"

// healthy is the evidence of a pod that was served, an hour after its agent started.
func healthy() *evidence {
	now, settings := time.Now(), wiring.Defaults()
	token := settings.AgentToken
	running := corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}}
	return &evidence{
		now: now, agentsKnown: true, node: &corev1.Node{},
		install: &cluster.Install{
			Namespace: "kube-system", Settings: settings, Config: cluster.Result(&cluster.Configuration{}, nil),
			Leader: cluster.Result(&cluster.Leader{Holder: "a", RenewedAt: now, Webhook: leaderreport.Webhook{Revision: 1, Repair: true, ClusterName: "prod", Mirror: &leaderreport.Mirror{ListedAt: now}}}, nil),
		},
		accountEvidence: &accountEvidence{
			name:     association.Account{Namespace: "shop", Name: "app"},
			mirrored: &association.MirroredObject{Spec: association.MirroredSpec{Origin: association.EKS, RoleARN: role}},
		},
		pod: &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{
				Namespace: "shop", Name: "app", UID: "1", CreationTimestamp: metav1.NewTime(now.Add(-time.Hour)),
				Labels: map[string]string{"app": "a"}, Annotations: map[string]string{wiring.WiredAnnotation: "rule=eks,version=v1"},
			},
			Spec: corev1.PodSpec{
				NodeName: "node", ServiceAccountName: "app",
				Containers: []corev1.Container{{
					Name: "app", VolumeMounts: []corev1.VolumeMount{{Name: token.Volume, MountPath: "/t"}},
					Env: []corev1.EnvVar{{Name: wiring.EnvFullURI, Value: wiring.DefaultURI}, {Name: wiring.EnvTokenFile, Value: "/t/t"}},
				}},
				Volumes: []corev1.Volume{{Name: token.Volume, VolumeSource: corev1.VolumeSource{Projected: &corev1.ProjectedVolumeSource{
					Sources: []corev1.VolumeProjection{{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Audience: token.Audience, Path: "t"}}},
				}}}},
			},
			Status: running,
		},
		agent: &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "kube-system", Name: "agent"}, Status: running},
		live: &report.Agent{Version: "v1", Revision: 1, StartedAt: now.Add(-2 * time.Hour), Pod: &report.AgentPod{
			Credentials: &report.Credentials{Origin: association.EKS, Role: role, Expires: now.Add(time.Hour)},
			Delivered:   &report.Delivered{Credentials: report.Credentials{Role: role, Expires: now.Add(time.Hour)}, At: now.Add(-time.Minute)},
			Expected:    &report.Expected{Origin: association.EKS, Role: role},
			Last:        &report.Exchange{Time: now.Add(-time.Minute), Facts: report.Facts{Cause: report.Served, RequestID: "id-1"}},
		}},
	}
}

type change func(*evidence)

func silent(e *evidence)       { e.live.Pod = nil }
func unassociated(e *evidence) { e.mirrored = nil }
func onFargate(e *evidence)    { e.pod.Spec.SchedulerName = "fargate-scheduler" }
func noAgent(e *evidence)      { e.agent, e.live = nil, nil }
func noLiveView(e *evidence)   { e.live = nil }
func awsAgent(e *evidence)     { e.awsAgent = healthy().agent }

func env(name, value string) change {
	return func(e *evidence) {
		e.pod.Spec.Containers[0].Env = append(e.pod.Spec.Containers[0].Env, corev1.EnvVar{Name: name, Value: value})
	}
}

func container(name string) change {
	return func(e *evidence) {
		sidecar := e.pod.Spec.Containers[0]
		sidecar.Name = name
		e.pod.Spec.Containers = append(e.pod.Spec.Containers, sidecar)
	}
}

func annotation(key, value string) change {
	return func(e *evidence) { e.pod.Annotations[key] = value }
}

func nodeLabel(key, value string) change {
	return func(e *evidence) { e.node.Labels = map[string]string{key: value} }
}

func refusal(facts report.Facts) change {
	return func(e *evidence) {
		facts.Account, facts.Origin = e.name, cmp.Or(facts.Origin, association.EKS)
		e.live.Pod = &report.AgentPod{Rechecked: true, Last: &report.Exchange{Time: e.now, Facts: facts}}
	}
}

func finished(e *evidence) { e.live, e.pod.Status.Phase = nil, corev1.PodFailed }

// missedBy leaves the pod of a ReplicaSet unwired, and dates its association from so long after it.
func missedBy(d time.Duration) change {
	return func(e *evidence) {
		e.live, e.pod.Annotations, e.pod.Spec.Containers[0].Env = nil, nil, nil
		e.pod.OwnerReferences = []metav1.OwnerReference{{APIVersion: "apps/v1", Kind: "ReplicaSet", Name: "app", Controller: new(true)}}
		e.mirrored.Spec.CreatedAt = e.pod.CreationTimestamp.Add(d)
	}
}

func young(e *evidence) { e.pod.CreationTimestamp.Time = e.now.Add(-time.Minute) }

func event(reason string) change {
	return func(e *evidence) {
		e.events = append(e.events, &corev1.Event{Source: corev1.EventSource{Component: report.AgentComponent}, Reason: reason, LastTimestamp: metav1.NewTime(e.now)})
	}
}

func declared(spec association.Spec, conditions ...metav1.Condition) change {
	return func(e *evidence) {
		e.mirrored, e.declared = nil, &association.DeclaredObject{Spec: spec, Status: association.DeclaredStatus{Conditions: conditions}}
	}
}

func egress(rules string) change {
	return func(e *evidence) {
		if err := json.Unmarshal([]byte(`[{"spec":{"podSelector":{},"policyTypes":["Egress"],"egress":`+rules+`}}]`), &e.policies.standard); err != nil {
			panic(err)
		}
	}
}

func cilium(rule string) change {
	return func(e *evidence) {
		e.policies.onCilium = true
		if err := json.Unmarshal([]byte(`[{"specs":[`+rule+`]}]`), &e.policies.cilium); err != nil {
			panic(err)
		}
	}
}

func (e *evidence) explained(t *testing.T) (Pod, string) {
	t.Helper()
	var err error
	if e.view, err = cluster.View(e.pod); err != nil {
		t.Fatal(err)
	}
	e.set = association.NewSet(e.mirrored, e.declared, e.now)
	e.facts = e.install.Facts(e.name, e.account, nil, e.set)
	e.inspect()
	e.recall()
	pod := e.diagnose()
	return pod, (&Report{Pods: []Pod{pod}}).Text()
}

// TestDiagnosis covers what the clusters of test/cli and test/e2e cannot be made to show, or only slowly.
func TestDiagnosis(t *testing.T) {
	const target = "arn:aws:iam::444455556666:role/target"
	irsa := []change{env(wiring.EnvRoleARN, role), env(wiring.EnvWebIdentityFile, "/f")}
	for name, test := range map[string]struct {
		changes []change
		verdict check.Level
		cause   check.Cause
		text    string
	}{
		"healthy":                        {nil, check.OK, "", "AWS request id id-1"},
		"Fargate":                        {[]change{onFargate, unassociated}, check.Problem, Fargate, "Create an Association"},
		"Fargate with IRSA":              {append(irsa, onFargate), check.OK, "", "it uses IRSA"},
		"Windows":                        {[]change{nodeLabel(corev1.LabelOSStable, "windows")}, check.Problem, Windows, "no agent"},
		"Auto Mode":                      {[]change{noAgent, nodeLabel("eks.amazonaws.com/compute-type", "auto")}, check.Unknown, OtherAgent, "Auto Mode"},
		"AWS's agent":                    {[]change{noAgent, awsAgent}, check.Unknown, OtherAgent, "logs agent"},
		"standby beside AWS's agent":     {[]change{awsAgent, func(e *evidence) { e.live.Standby = true }}, check.Problem, AgentStandby, "delete-addon --cluster-name prod"},
		"captured":                       {[]change{func(e *evidence) { e.live.NotReady = "a redirect" }}, check.Problem, AgentNotReady, "a redirect"},
		"unscheduled":                    {[]change{noAgent, func(e *evidence) { e.pod.Spec.NodeName = "" }}, check.Unknown, NotStarted, "no node"},
		"pending":                        {[]change{silent, func(e *evidence) { e.pod.Status.Phase = corev1.PodPending }}, check.Unknown, NotStarted, "no container has started"},
		"finished":                       {[]change{finished}, check.OK, "", "about a new one"},
		"finished after a refusal":       {[]change{finished, event("Throttled")}, check.Unknown, "Throttled", "in the past"},
		"finished, and since associated": {[]change{finished, event("NoAssociation")}, check.OK, "", "past     finished"},
		"an Event from before a change": {[]change{noLiveView, event("TrustRefused"), func(e *evidence) { e.mirrored.Spec.ModifiedAt = e.now.Add(time.Second) }},
			check.Unknown, "TrustRefused", "its association has changed since"},
		"an old Event":             {[]change{noLiveView, event("TrustRefused"), func(e *evidence) { e.now = e.now.Add(40 * time.Minute) }}, check.Unknown, "TrustRefused", "40m ago (20"},
		"an older agent's Event":   {[]change{noLiveView, event("TrustRefused")}, check.Problem, "TrustRefused", "another version than this CLI"},
		"a newer agent's cause":    {[]change{refusal(report.Facts{Cause: "Unheard"}), func(e *evidence) { e.live.Pod.Last.Message = "its words" }}, check.Problem, "Unheard", "its words"},
		"no answer to the recheck": {[]change{refusal(report.Facts{Cause: report.TrustRefused}), func(e *evidence) { e.live.Pod.Rechecked = false }}, check.Unknown, "TrustRefused", "in the past"},
		"refused before the agent saw a change": {[]change{refusal(report.Facts{Cause: report.TrustRefused}), func(e *evidence) { e.live.Pod.Expected = &report.Expected{} }},
			check.Unknown, "TrustRefused", "has not seen the latest change"},
		"wrong region": {[]change{noLiveView, func(e *evidence) {
			e.agent.Status.Conditions = nil
			e.agentEvents = []*corev1.Event{{Reason: "Unhealthy", Message: "Readiness probe failed: anything" + report.Tag(report.WrongRegion)}}
		}}, check.Problem, "WrongRegion", "Correct the chart's region"},
		"no such cluster": {[]change{missedBy(0), unassociated, func(e *evidence) { e.install.Leader.Value.Mirror.NoSuchCluster = true }}, check.Problem, "WrongCluster", "cluster prod"},
		"the configuration was deleted": {[]change{missedBy(-time.Hour), func(e *evidence) { e.install.Config.Value, e.install.Unregistered = nil, true }},
			check.Problem, ConfigurationMissing, "has been deleted"},
		"an excluded namespace": {[]change{missedBy(-time.Hour), func(e *evidence) {
			e.namespace, e.install.Leader.Value.NamespaceSelector = &corev1.Namespace{}, "team=a"
		}},
			check.Problem, NamespaceExcluded, "team=a"},
		"older than its association": {[]change{missedBy(time.Minute)}, check.Problem, AdmittedBeforeAssociation, "only if it starts to fail"},
		"older, but young":           {[]change{young, missedBy(time.Second)}, check.Problem, AdmittedBeforeAssociation, "podcreds will evict it"},
		"as old as its association":  {[]change{missedBy(0)}, check.Problem, NotWired, "before its association or"},
		"newer than its association": {[]change{missedBy(-time.Minute)}, check.Problem, WebhookMissed, "webhook was down"},
		"ahead of the mirror":        {[]change{young, unassociated, silent, func(e *evidence) { e.pod.CreationTimestamp.Time = e.now }}, check.Unknown, NoRequest, "does not show it yet"},
		"deleted, with a namesake elsewhere": {[]change{unassociated, silent, func(e *evidence) {
			e.others.Declared = map[association.Account]*association.DeclaredObject{{Namespace: "other", Name: "app"}: nil}
		}}, check.Problem, "NoAssociation", "It had one earlier"},
		"misspelt": {[]change{unassociated, silent, annotation(wiring.WiredAnnotation, "rule=late-binding"), func(e *evidence) {
			e.others.Declared = map[association.Account]*association.DeclaredObject{{Namespace: "shop", Name: "admin"}: nil, {Namespace: "shop", Name: "apps"}: nil}
		}}, check.Problem, "NoAssociation", "misspelt: apps."},
		"agent newer than the pod":   {[]change{silent, func(e *evidence) { e.live.StartedAt = e.now }}, check.Unknown, NoRequest, "may still hold"},
		"first call under way":       {[]change{func(e *evidence) { e.live.Pod = &report.AgentPod{} }}, check.Unknown, "UpstreamUnavailable", "yet to answer"},
		"expired token":              {[]change{event("TokenExpired")}, check.Problem, "TokenExpired", "TokenExpired"},
		"expired token, since cured": {[]change{event("TokenExpired"), func(e *evidence) { e.live.Pod.Delivered.At = e.now.Add(time.Second) }}, check.OK, "", "has " + role},
		"old Event, live answer":     {[]change{event("NoAssociation")}, check.OK, "", "has " + role},
		"failing renewal":            {[]change{func(e *evidence) { e.live.Pod.Last.Cause = report.Throttled }}, check.OK, "", "Renewal failed"},
		"EKS Auth lags":              {[]change{refusal(report.Facts{Cause: report.NoAssociation})}, check.Problem, AssociationPending, "clusterName"},
		"the mirror lags":            {[]change{unassociated, refusal(report.Facts{Cause: report.TrustRefused})}, check.Problem, "TrustRefused", "pods.eks.amazonaws.com"},
		"association deleted":        {[]change{unassociated, silent}, check.Problem, "NoAssociation", "already holds stay valid"},
		"role changed":               {[]change{func(e *evidence) { e.mirrored.Spec.RoleARN = target }}, check.Unknown, ChangePending, "has not seen the change"},
		"role changed, older agent":  {[]change{func(e *evidence) { e.mirrored.Spec.RoleARN, e.live.Revision, e.live.Pod.Expected = target, 0, nil }}, check.Unknown, ChangePending, "older than this CLI"},
		"revoked a moment ago":       {[]change{unassociated, func(e *evidence) { e.live.Pod.Stale = true }}, check.Unknown, ChangePending, "for now, and then nothing"},
		"AWS is ahead of the mirror": {[]change{func(e *evidence) { e.mirrored.Spec.RoleARN, e.live.Pod.Expected.Role = target, target }}, check.OK, "", "has " + role},
		"association modified":       {[]change{func(e *evidence) { e.mirrored.Spec.ModifiedAt = e.now }}, check.OK, "", "after the pod started"},
		"role with a path":           {[]change{func(e *evidence) { e.mirrored.Spec.RoleARN = strings.Replace(role, "/", "/team/", 1) }}, check.OK, "", "ok       exchange"},
		"blind mirror":               {[]change{unassociated, silent, func(e *evidence) { e.install.Leader.Value.Mirror.PermissionMissing = true }}, check.Unknown, NoRequest, "not known"},
		"expected": {[]change{silent, func(e *evidence) {
			e.mirrored.Spec = association.MirroredSpec{Origin: association.Expected, Source: "ack/app", ExpiresAt: e.now.Add(time.Minute)}
		}}, check.Problem, AssociationPending, "ack/app"},
		"not EKS": {[]change{unassociated, silent, func(e *evidence) { e.install.Leader.Value.Webhook = leaderreport.Webhook{} }}, check.Problem, "NoAssociation", `"kind":"Association"`},
		"bad policy": {[]change{silent, declared(association.Spec{RoleARN: role}, metav1.Condition{Type: "Ready", Status: "False", Reason: "InvalidPolicy"})},
			check.Problem, AssociationInvalid, "edit associations.podcreds.io app"},
		"target role":      {[]change{declared(association.Spec{RoleARN: role, TargetRoleARN: target}), refusal(report.Facts{Cause: report.TrustRefused, Origin: association.Declared, Role: target, Caller: role})}, check.Problem, "TrustRefused", `"AWS": "` + role},
		"no OIDC provider": {[]change{declared(association.Spec{RoleARN: role}), refusal(report.Facts{Cause: report.TokenRejected, Origin: association.Declared})}, check.Problem, "TokenRejected", "create-open-id-connect-provider"},
		"a late sidecar": {[]change{func(e *evidence) {
			e.pod.Spec.Containers = append(e.pod.Spec.Containers, corev1.Container{Name: "late"})
		}}, check.Problem, NotWired, "container late"},
		"skipped sidecar": {[]change{annotation("eks.amazonaws.com/skip-containers", "late"), func(e *evidence) {
			e.pod.Spec.Containers = append(e.pod.Spec.Containers, corev1.Container{Name: "late"})
		}}, check.OK, "", "late: named in"},
		"skip label, wired statically": {[]change{func(e *evidence) { e.pod.Labels[wiring.SkipLabel] = "" }}, check.OK, "", "its own variables"},
		"a tenant, another audience": {[]change{func(e *evidence) {
			e.install.Leader = cluster.Read[*cluster.Leader]{Err: errors.New("denied")}
			e.pod.Spec.Volumes[0].Projected.Sources[0].ServiceAccountToken.Audience = "sts.amazonaws.com"
		}}, check.OK, "", "wired to the agent"},
		"blocked start gate": {[]change{silent, func(e *evidence) {
			e.pod.Status.InitContainerStatuses = []corev1.ContainerStatus{{Name: wiring.GateContainer, State: corev1.ContainerState{
				Terminated: &corev1.ContainerStateTerminated{ExitCode: 1, Message: "no credentials after 1m0s: anything" + report.Tag(report.NoAnswer)},
			}}}
		}}, check.Problem, NoRequest, "169.254.170.23:80"},
	} {
		t.Run(name, func(t *testing.T) {
			e := healthy()
			for _, change := range test.changes {
				change(e)
			}
			if pod, text := e.explained(t); pod.Verdict != test.verdict || pod.Cause != test.cause || !strings.Contains(text, test.text) {
				t.Errorf("got %s %q, want %s %q with %q:\n%s", pod.Verdict, pod.Cause, test.verdict, test.cause, test.text, text)
			}
		})
	}
}

func TestSuspectsOfASilentPod(t *testing.T) {
	const everywhere = `{"ipBlock":{"cidr":"0.0.0.0/0"}}`
	for name, test := range map[string]struct {
		changes []change
		want    check.Cause
	}{
		"no sign":        {nil, OldSDK},
		"proxy":          {[]change{env("HTTP_PROXY", "http://proxy")}, Proxy},
		"bypassed proxy": {[]change{env("HTTP_PROXY", "http://proxy"), env("NO_PROXY", "a,169.254.170.23")}, OldSDK},
		"profile":        {[]change{env("AWS_PROFILE", "dev")}, OtherCredentials},
		"mesh":           {[]change{container("istio-proxy")}, Mesh},
		"bypassed mesh":  {[]change{container("istio-proxy"), annotation(istioExclusions, "10.0.0.0/8, 169.254.0.0/16")}, OldSDK},
		"security group": {[]change{func(e *evidence) {
			e.pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{"vpc.amazonaws.com/pod-eni": resource.MustParse("1")}
		}}, PodSecurityGroup},
		"egress denied":          {[]change{egress(`[]`)}, NetworkPolicy},
		"egress denied, on host": {[]change{egress(`[]`), func(e *evidence) { e.pod.Spec.HostNetwork = true }}, OldSDK},
		"egress allowed":         {[]change{egress(`[{"to":[` + everywhere + `],"ports":[{"port":1,"endPort":100}]}]`)}, OldSDK},
		"only HTTPS":             {[]change{egress(`[{"ports":[{"port":443},{"port":80,"protocol":"UDP"}]}]`)}, NetworkPolicy},
		"all but link-local":     {[]change{egress(`[{"to":[{"ipBlock":{"cidr":"0.0.0.0/0","except":["169.254.0.0/16"]}}]}]`)}, NetworkPolicy},
		"a CIDR on Cilium":       {[]change{egress(`[{"to":[` + everywhere + `]}]`), cilium(`{}`)}, CiliumPolicy},
		"the host on Cilium":     {[]change{egress(`[]`), cilium(`{"endpointSelector":{},"egress":[{"toEntities":["host"]}]}`)}, OldSDK},
		"Cilium, another pod":    {[]change{cilium(`{"endpointSelector":{"matchLabels":{"k8s:app":"b"}},"egress":[{}]}`)}, OldSDK},
	} {
		t.Run(name, func(t *testing.T) {
			e := healthy()
			for _, change := range append(test.changes, silent) {
				change(e)
			}
			if pod, text := e.explained(t); pod.Cause != NoRequest || pod.Chain[len(pod.Chain)-1].Fixes[0].Cause != test.want {
				t.Errorf("want %s first:\n%s", test.want, text)
			}
		})
	}
}
