package agent_test

import (
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/agent/token/tokentest"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

func TestPodsNeverGetEachOthersCredentials(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{})
	// All of them use one address and one pool of connections, as hostNetwork pods or a reused address would.
	client := n.agent.From(stack.Source(0))
	var group sync.WaitGroup
	for i := range 10 {
		account := fmt.Sprint("account-", i)
		n.pod(account, account)
		for replica := range 3 {
			pod, token := n.podOf(fmt.Sprint(account, "-", replica), account)
			group.Go(func() {
				for range 30 {
					reply, err := client.Fetch(t.Context(), token)
					session, _ := shared.AWS.Session(reply.AccessKeyID)
					if err != nil || session.PodUID != string(pod.UID) || session.RoleARN != awsemu.RoleARN(account) ||
						session.SecretAccessKey != reply.SecretAccessKey || session.SessionToken != reply.Token {
						t.Errorf("%s got %s, of pod %q: %v", pod.Name, reply, session.Pod, err)
						return
					}
				}
			})
		}
	}
	group.Wait()
}

func TestANewPodWithAnOldNameGetsOnlyItsOwnRole(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{})
	old, oldToken := n.pod("web-0", "old-role")
	n.expect(oldToken, "old-role")
	n.Succeed(shared.DeletePod(t.Context(), old))
	n.pod("other", "new-role")
	_, token := n.podOf("web-0", "other")
	n.expect(token, "new-role")
	n.await(oldToken, "403 PodGone")
}

// withoutKeys keeps the cluster's keys from an agent, so that AWS has to check every token.
func withoutKeys(p *stack.Program) {
	p.Link.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Path == "/openid/v1/jwks" {
			w.WriteHeader(http.StatusServiceUnavailable)
		}
		return r.URL.Path == "/openid/v1/jwks"
	})
}

func TestBadTokensGetNothing(t *testing.T) {
	t.Parallel()
	for name, before := range map[string]func(*stack.Program){"checked here": nil, "checked by AWS": withoutKeys} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			testBadTokens(t, newNode(t, shared, stack.Options{Before: before, Flags: []string{"--hold=2s"}}), before == nil)
		})
	}
}

func testBadTokens(t *testing.T, n *node, hasKeys bool) {
	pod, good := n.pod("app", "app-role")
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	n.Succeed(err)
	cluster, stranger, forger := tokentest.SignerOf(t, shared.SigningKey()), tokentest.SignerOf(t, key), tokentest.SignerOf(t, key)
	forger.Key.KeyID = cluster.Key.KeyID
	with := func(change func(*tokentest.Claims)) string {
		claims := n.claims(pod)
		change(&claims)
		return cluster.Sign(t, claims)
	}
	wrongAudience, err := shared.ProjectToken(t.Context(), pod, awsemu.IRSAAudience, time.Hour)
	n.Succeed(err)
	far := n.Pod(stack.NewPod(n.namespace, "far", "app"))
	noNodeClaim := n.claims(far)
	noNodeClaim.Kubernetes.Node.Name = ""
	// The deleted pods are the last of their service accounts, so their tokens have no grace.
	unseen, unseenToken := n.pod("unseen", "app-role")
	n.Succeed(shared.DeletePod(t.Context(), unseen))
	bad := map[string]struct{ token, code string }{
		"forged":            {forger.Sign(t, n.claims(pod)), "TokenRejected"},
		"unknown key":       {stranger.Sign(t, n.claims(pod)), ""},
		"unsigned":          {base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + strings.Split(good, ".")[1] + ".", "MalformedToken"},
		"expired":           {with(func(c *tokentest.Claims) { c.Expiry = time.Now().Unix() - 1 }), "TokenExpired"},
		"wrong audience":    {wrongAudience, "TokenRejected"},
		"wrong issuer":      {with(func(c *tokentest.Claims) { c.Issuer = "https://other.invalid" }), "TokenRejected"},
		"other node":        {n.Token(far), "WrongNode"},
		"other node, quiet": {cluster.Sign(t, noNodeClaim), "WrongNode"},
		"deleted unseen":    {unseenToken, "PodGone"},
	}
	if hasKeys {
		n.awaitKeys()
	}
	// The agent serves a deleted pod for as long as the event takes to reach it.
	n.await(unseenToken, "403 PodGone")
	n.await(bad["other node, quiet"].token, "403 WrongNode")
	tryAll := func(phase string) {
		for name, c := range bad {
			reply := n.Fetch(n.agent, c.token)
			if reply.OK() || reply.Code == "" || hasKeys && c.code != "" && reply.Code != c.code {
				t.Errorf("%s, %s: got %s, want %s", phase, name, reply, c.code)
			}
		}
	}
	tryAll("cold")

	n.await(good, "app-role")
	n.await(with(func(*tokentest.Claims) {}), "app-role")
	deleted, deletedToken := n.pod("deleted", "app-role")
	n.await(deletedToken, "app-role")
	n.upstreamDown()
	n.Succeed(shared.DeletePod(t.Context(), deleted))
	wait.For(t, "the deletion to count", func() error {
		if n.Fetch(n.agent, deletedToken).OK() {
			return errors.New("still served")
		}
		return nil
	})
	bad["deleted"] = struct{ token, code string }{deletedToken, "PodGone"}
	tryAll("warm, upstream down")
	n.agent.Link.Down()
	tryAll("warm, upstream and API server down")
	n.expect(good, "app-role")
	n.expect(bad["expired"].token, "403 TokenExpired", "read the file", n.namespace+"/app")
}

func TestAPodIsServedUntilItIsGone(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{})
	pods := shared.Client.CoreV1().Pods(n.namespace)
	terminating, terminatingToken := n.pod("app", "app-role")
	finished, finishedToken := n.pod("job", "app-role")
	shares, sharedToken := n.podOf("shares", "app")
	n.expect(sharedToken, "app-role")
	n.Succeed(shared.DeletePod(t.Context(), shares))
	n.expect(finishedToken, "app-role")

	n.Succeed(pods.Delete(t.Context(), terminating.Name, *metav1.NewDeleteOptions(600)))
	finished.Status.Phase = corev1.PodSucceeded
	_, err := pods.UpdateStatus(t.Context(), finished, metav1.UpdateOptions{})
	n.Succeed(err)
	// One watch brings all changes, in order.
	n.await(finishedToken, "403 PodGone")
	n.expect(terminatingToken, "app-role")
	// A CSI driver goes on using a deleted pod's token for the other pods of its service account.
	n.expect(sharedToken, "app-role")
	n.Succeed(shared.DeletePod(t.Context(), terminating))
	n.await(terminatingToken, "403 PodGone")
	n.expect(sharedToken, "403 PodGone")
	n.awaitMetric("podcreds_agent_cached_pods", is(0))
	if logs := n.agent.Logs(); strings.Contains(logs, `"ERROR"`) || strings.Contains(logs, `"WARN"`) {
		t.Errorf("pods that end are nothing to warn about:\n%s", logs)
	}
}

func TestAPodThatTheWatchHasNotSeenIsReadOnce(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{})
	n.awaitKeys()
	n.awaitMetric("podcreds_watch_stale_seconds", is(0))
	n.agent.Link.StallWatches()
	_, token := n.pod("app", "app-role")
	began := time.Now()
	for range 20 {
		n.expect(token, "app-role")
	}
	reads := 0
	for _, request := range n.agent.Link.Requests() {
		if strings.HasSuffix(request.URL.Path, "/pods/app") {
			reads++
		}
	}
	// A read stands for 5 s.
	if reads > 1+int(time.Since(began)/(5*time.Second)) {
		t.Errorf("%d reads of the pod", reads)
	}

	n.agent.Link.Down()
	_, token = n.podOf("while-away", "app")
	n.expect(token, "app-role")
}

func TestTwoHundredFirstRequestsCostOneCall(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{Flags: []string{"--hold=1m"}})
	n.awaitKeys()
	_, token := n.pod("app", "app-role")
	release := make(chan struct{})
	n.intercept(func() *awsemu.Error { <-release; return nil })
	var group sync.WaitGroup
	for range 200 {
		group.Go(func() {
			if reply, err := n.agent.Fetch(t.Context(), token); err != nil || !reply.OK() {
				t.Errorf("got %s, %v", reply, err)
			}
		})
	}
	n.awaitMetric("podcreds_agent_held_requests", is(200))
	close(release)
	group.Wait()
	if calls := n.calls("app"); calls != 1 {
		t.Errorf("%d upstream calls", calls)
	}
}
