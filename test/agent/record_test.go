package agent_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

type auditRecord struct {
	Msg, Action, Namespace, Pod, PodUID, ServiceAccount, Role, AccessKeyID, RequestID, Cause string
}

func (n *node) audit(action string) (records []auditRecord) {
	for line := range strings.Lines(n.agent.Logs()) {
		var record auditRecord
		if json.Unmarshal([]byte(line), &record) == nil && record.Msg == "audit" && record.Action == action {
			records = append(records, record)
		}
	}
	return records
}

// awaitAudit waits for records, which are written after the request has its answer.
func (n *node) awaitAudit(action string, count int) (records []auditRecord) {
	n.t.Helper()
	wait.For(n.t, "audit records", func() error {
		if records = n.audit(action); len(records) < count {
			return fmt.Errorf("they are %+v", records)
		}
		return nil
	})
	return records
}

func (n *node) awaitEvents(pod *corev1.Pod, reasons ...string) (events []corev1.Event) {
	n.t.Helper()
	wait.For(n.t, "Events", func() (err error) {
		events, err = n.s.Events(n.t.Context(), pod)
		var got []string
		for _, event := range events {
			got = append(got, event.Reason)
		}
		if err == nil && !slices.Equal(got, reasons) {
			err = fmt.Errorf("they are %v", got)
		}
		return err
	})
	return events
}

func TestCountersAndAuditMatchAScriptedRun(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{Flags: []string{"--backfill-window=10m", "--hold=1m"}})
	n.awaitKeys()
	pod, token := n.pod("app", "app-role")
	first := n.expect(token, "app-role")
	n.awaitAudit("issue", 1)
	lines := strings.Count(n.agent.Logs(), "\n")
	for range 9 {
		n.expect(token, "app-role")
	}
	if after := strings.Count(n.agent.Logs(), "\n"); after != lines {
		t.Errorf("cache hits logged %d lines", after-lines)
	}
	n.expect("", "400 MissingToken")
	n.expect("junk", "400 MalformedToken")
	n.expect("junk", "400 MalformedToken")
	n.expect(n.Token(n.Pod(stack.NewPod(n.namespace, "far", "app"))), "403 WrongNode")

	// The late pod is refused three times and throttled once before its association works.
	_, late := n.pod("late", "late-role")
	script := make(chan *awsemu.Error, 4)
	for _, answer := range []*awsemu.Error{&awsemu.NotFound, &awsemu.NotFound, &awsemu.Throttled, &awsemu.NotFound} {
		script <- answer
	}
	close(script)
	n.intercept(func() *awsemu.Error { return <-script })
	n.expect(late, "late-role")

	got, want := map[string]int{}, map[string]int{
		"pod_identity_http_response code=200": 11, "pod_identity_http_response code=400": 3, "pod_identity_http_response code=403": 1,
		"podcreds_agent_requests_total": 15, "podcreds_agent_requests_total outcome=Served": 11,
		"podcreds_agent_requests_total outcome=MissingToken": 1, "podcreds_agent_requests_total outcome=MalformedToken": 2,
		"podcreds_agent_requests_total outcome=WrongNode":                  1,
		"podcreds_agent_upstream_calls_total api=AssumeRoleForPodIdentity": 6, "podcreds_agent_upstream_calls_total outcome=Served": 2,
		"podcreds_agent_upstream_calls_total outcome=NoAssociation": 3, "podcreds_agent_upstream_calls_total outcome=Throttled": 1,
		"podcreds_agent_backfills_total result=served": 1, "podcreds_agent_backfills_total result=expired": 0,
		"podcreds_agent_first_credentials_seconds": 2, "podcreds_agent_cached_pods": 2, "podcreds_agent_held_requests": 0,
		"podcreds_agent_ready": 1, "podcreds_build_info component=agent": 1, "pod_identity_cache_errors": 0,
	}
	metrics := n.Metrics(n.agent.Program)
	for series := range want {
		fields := strings.Fields(series)
		got[series] = int(metrics.Sum(fields[0], fields[1:]...))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("counters (-want +got):\n%s", diff)
	}

	calls := shared.AWS.Calls(awsemu.AssumeRoleForPodIdentity)
	call := calls[slices.IndexFunc(calls, func(c awsemu.Call) bool { return c.AccessKeyID == first.AccessKeyID })]
	issued := auditRecord{
		Msg: "audit", Action: "issue", Namespace: n.namespace, Pod: "app", PodUID: string(pod.UID), ServiceAccount: "app",
		Role: awsemu.RoleARN("app-role"), AccessKeyID: first.AccessKeyID, RequestID: call.RequestID,
	}
	if issues := n.awaitAudit("issue", 2); len(issues) != 2 || issues[0] != issued || len(n.audit("refusal")) != 4 {
		t.Errorf("want 2 issues, the first %+v, and 4 refusals:\n%s", issued, n.agent.Logs())
	}
}

func TestARefusalSaysHowToFixItOnceInAnEvent(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{Flags: []string{"--backfill-window=3s", "--hold=1s", "--max-credential-retention-before-renewal=2s"}})
	pod, token := n.pod("app", "")
	n.await(token, "403 NoAssociation")
	fix := "aws eks create-pod-identity-association --cluster-name test --namespace " + n.namespace + " --service-account app"
	n.expect(token, "403 NoAssociation", fix, "AWS request id")
	if event := n.awaitEvents(pod, "NoAssociation")[0]; !strings.Contains(event.Message, fix) || event.InvolvedObject.UID != pod.UID || event.Type != "Warning" {
		t.Errorf("the Event is %+v", event)
	}
	if refusals := n.audit("refusal"); len(refusals) == 0 || refusals[0].Pod != "app" || refusals[0].RequestID == "" {
		t.Errorf("the refusals are %+v", refusals)
	}

	shared.AWS.Associate(n.namespace, "app", "app-role")
	n.await(token, "app-role")
	n.awaitEvents(pod, "NoAssociation", "CredentialsIssued")
	if renewals := n.awaitAudit("renewal", 1); renewals[0].AccessKeyID == "" {
		t.Errorf("the renewals are %+v", renewals)
	}
	shared.AWS.Dissociate(n.namespace, "app")
	n.await(token, "403 NoAssociation")
	n.awaitEvents(pod, "NoAssociation", "CredentialsIssued", "NoAssociation")
	if dropped := n.metric("pod_identity_cache_errors", "type=NonRecoverable"); dropped != 1 {
		t.Errorf("%d dropped credentials counted", dropped)
	}
}

func TestAWSsOwnMessagesCannotLeakTheToken(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{Flags: []string{"--backfill-window=0s"}})
	pod, token := n.pod("app", "app-role")
	n.intercept(func() *awsemu.Error {
		return &awsemu.Error{Status: 400, Code: "InvalidParameterException", Message: "Value '" + token + "' at 'token' is bad \x1b[2J\nx-amz-security-token:short"}
	})
	n.awaitKeys()
	reply := n.expect(token, "403 RequestRejected", "Value '[redacted]' at 'token' is bad")
	shown := reply.Message + n.awaitEvents(pod, "RequestRejected")[0].Message + n.agent.Logs()
	if strings.Contains(shown, token[:40]) || strings.Contains(shown, "x-amz-security-token") || strings.Contains(shown, "\x1b") {
		t.Error("AWS's message was passed on as it came")
	}
}
