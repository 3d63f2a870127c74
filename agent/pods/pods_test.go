package pods_test

import (
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/pods"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube/kubetest"
	"podcreds.io/podcreds/internal/report"
)

type node struct {
	*kubetest.Server
	t       *testing.T
	checker *pods.Checker
	gone    chan report.Cause
}

func onNode(t *testing.T, test func(*node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		api, config := kubetest.New("pods")
		n := &node{Server: api, t: t, gone: make(chan report.Cause, 10)}
		n.checker = pods.New(pods.Config{
			Client: kubetest.Client(t, config), Node: "here", Log: slog.New(slog.DiscardHandler),
			OnGone: func(_ token.Pod, reason *fault.Error) { n.gone <- causeOf(reason) },
		})
		go n.checker.Run(t.Context())
		time.Sleep(time.Minute)
		test(n)
	})
}

func causeOf(refusal *fault.Error) report.Cause {
	if refusal == nil {
		return report.Served
	}
	return refusal.Cause
}

// pod takes the service account from a name such as api-1.
func pod(name string) token.Pod {
	account, _, _ := strings.Cut(name, "-")
	return token.Pod{Account: association.Account{Namespace: "shop", Name: account}, Name: name, UID: "uid-" + name}
}

func encode(p token.Pod, node, phase string) string {
	return fmt.Sprintf(`{"metadata":{"namespace":"shop","name":%q,"uid":%q,"resourceVersion":"2"},"spec":{"nodeName":%q,"serviceAccountName":%q},"status":{"phase":%q}}`,
		p.Name, p.UID, node, p.Account.Name, phase)
}

func (n *node) run(names ...string) {
	for _, name := range names {
		n.Put(name, encode(pod(name), "here", "Running"))
	}
}

func (n *node) expect(name string, want report.Cause, after time.Duration) {
	n.t.Helper()
	synctest.Wait()
	began := time.Now()
	if got := causeOf(n.checker.Check(n.t.Context(), pod(name))); got != want || time.Since(began) != after {
		n.t.Errorf("%s: %s after %s, want %s after %s", name, got, time.Since(began), want, after)
	}
}

func TestAnEndedPodHasAGraceOnlyWhileItsServiceAccountHasAnother(t *testing.T) {
	onNode(t, func(n *node) {
		n.run("api-1", "api-2", "job-1", "web-1", "web-2")
		n.Put("api-1", encode(pod("api-1"), "here", "Succeeded"))
		n.Put("job-1", "")
		n.Put("web-1", "")
		if got := fmt.Sprint([]report.Cause{<-n.gone, <-n.gone, <-n.gone}); got != "[Served PodGone Served]" {
			n.t.Errorf("the ends were reported as %s", got)
		}
		n.expect("job-1", report.PodGone, 0)
		n.expect("web-1", report.Served, 0)
		n.Put("web-2", "")
		n.expect("web-1", report.PodGone, 0)
		time.Sleep(5*time.Minute - time.Second)
		n.expect("api-1", report.Served, 0)
		time.Sleep(time.Second)
		n.expect("api-1", report.PodGone, 0)
		// Nothing tells how long ago this one ended.
		n.expect("api-0", report.PodGone, 0)
		if reads := n.Requests("/pods/"); reads != 1 {
			n.t.Errorf("%d reads, want 1", reads)
		}
	})
}

func TestAPodThatTheWatchHasNotShownIsRead(t *testing.T) {
	onNode(t, func(n *node) {
		successor := pod("old-1")
		successor.UID = "other"
		n.Store("old-1", encode(successor, "here", "Running"))
		n.Store("new-1", encode(pod("new-1"), "here", "Pending"))
		n.Store("far-1", encode(pod("far-1"), "there", "Running"))
		n.Store("done-1", encode(pod("done-1"), "here", "Failed"))
		for range 3 {
			n.expect("old-1", report.PodGone, 0)
			n.expect("new-1", report.Served, 0)
			n.expect("far-1", report.WrongNode, 0)
			n.expect("done-1", report.PodGone, 0)
		}
		if reads := n.Requests("/pods/"); reads != 4 {
			n.t.Errorf("%d reads of 4 pods", reads)
		}
		n.Store("new-1", "")
		time.Sleep(5 * time.Second)
		_ = n.checker.Recheck(pod("new-1"))
		n.expect("new-1", report.PodGone, 0)
	})
}

func TestASlowAPIServerHoldsOnlyTheFirstRequest(t *testing.T) {
	onNode(t, func(n *node) {
		n.Refuse(func(r *http.Request) int {
			if !r.URL.Query().Has("watch") {
				time.Sleep(3 * time.Second)
			}
			return 0
		})
		n.expect("api-1", report.Served, 750*time.Millisecond)
		n.expect("api-1", report.Served, 0)
		time.Sleep(time.Minute)
		n.expect("api-1", report.PodGone, 0)
	})
}

func TestANodeListsWhatItMayNotGet(t *testing.T) {
	onNode(t, func(n *node) {
		n.Refuse(func(r *http.Request) int {
			if strings.Contains(r.URL.Path, "/pods/") || strings.Contains(r.URL.RawQuery, "hidden") {
				return http.StatusForbidden
			}
			return 0
		})
		time.Sleep(time.Minute)
		n.expect("gone-1", report.PodGone, 0)
		n.Store("new-1", encode(pod("new-1"), "here", "Running"))
		n.expect("new-1", report.Served, 0)
		n.expect("hidden-1", report.Served, 0)
	})
}
