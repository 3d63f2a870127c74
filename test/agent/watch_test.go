package agent_test

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

func TestTheOldRoleIsNotCachedAgainWhileEKSAuthLags(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{Webhook: &stack.Options{Flags: []string{"--mirror-interval=1s"}}})
	n := newNode(t, s, stack.Options{})
	_, token := n.pod("app", "x")
	old := n.expect(token, "x")

	change := awsemu.Association{Namespace: n.namespace, ServiceAccount: "app", RoleARN: "y"}
	s.AWS.PutLagged(change, awsemu.Lag{Auth: 20 * time.Second})
	caughtUp := time.Now().Add(20 * time.Second)
	sawLag := false
	wait.For(t, "the new role", func() error {
		asked := n.calls("app")
		reply := n.Fetch(n.agent, token)
		switch {
		case n.outcome(reply) == "y":
			return nil
		case reply.AccessKeyID != old.AccessKeyID:
			t.Fatalf("during the lag the pod got %s, want the credentials that it had", reply)
		case time.Until(reply.Expiration) < 16*time.Minute && asked > 2:
			sawLag = true
		}
		return errors.New("still the old one")
	})
	t.Log("the new role came", time.Since(caughtUp), "after EKS Auth had it")
	if !sawLag {
		t.Error("the agent never asked again, or never shortened the old role's expiry")
	}

	s.AWS.Dissociate(n.namespace, "app")
	s.AWS.Associate(n.namespace, "app", "recreated")
	n.await(token, "recreated")
	s.AWS.Dissociate(n.namespace, "app")
	n.await(token, "403 NoAssociation")
}

func TestInALargeClusterAnAgentReadsOnlyItsOwnAssociations(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{})
	crowd := s.For(t).Namespace(nil)
	var group errgroup.Group
	group.SetLimit(8)
	for i := range 150 {
		name := fmt.Sprint("other-", i)
		group.Go(func() error {
			return errors.Join(s.Declare(t.Context(), crowd, name, name), s.Mirror(t.Context(), s.AWS.Associate(crowd, name, name)))
		})
	}
	s.For(t).Succeed(group.Wait())
	n := newNode(t, s, stack.Options{})
	declare := func(role string) { n.Succeed(s.Declare(t.Context(), n.namespace, "app", n.trusted(role))) }
	declare("first")
	_, token := n.pod("app", "")
	n.await(token, "first")
	declare("second")
	n.await(token, "second")

	// A change during an outage shows after it, even if the watch cannot resume.
	n.agent.Link.Down()
	declare("third")
	n.awaitMetric("podcreds_watch_stale_seconds", func(seconds int) bool { return seconds > 0 }, "resource=associations")
	n.expect(token, "second")
	n.agent.Link.Heal()
	n.await(token, "third")

	n.Succeed(s.Mirror(t.Context(), s.AWS.Associate(n.namespace, "app", "from-eks")))
	n.await(token, "from-eks")
	for _, request := range n.agent.Link.Requests() {
		// Any pattern may match a pod, so ClusterAssociations are always listed.
		perAccount := slices.Contains([]string{"associations", "mirroredassociations"}, filepath.Base(request.URL.Path))
		if query := request.URL.Query(); perAccount && !query.Has("watch") && query.Get("limit") != "1" {
			t.Errorf("the agent listed %s", &request.URL)
		}
	}
}

func TestAListingThatBreaksOffRemovesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{NoEKS: true})
	n.Succeed(shared.Declare(t.Context(), n.namespace, "app", n.trusted("kept")))
	_, token := n.pod("app", "")
	n.await(token, "kept")
	var broken atomic.Int32
	n.agent.Link.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		if r.URL.Query().Has("watch") {
			w.WriteHeader(http.StatusGone)
			return true
		}
		broken.Add(1)
		_, _ = fmt.Fprint(w, `{"kind":"List","metadata":{"resourceVersion":"1"},"items":[`)
		return true
	})
	n.agent.Link.Cut()
	wait.For(t, "broken listings", func() error {
		if n.expect(token, "kept"); broken.Load() < 9 {
			return errors.New("too few yet")
		}
		return nil
	})
	n.agent.Link.Intercept(nil)
	n.Succeed(shared.Declare(t.Context(), n.namespace, "app", n.trusted("changed")))
	n.await(token, "changed")
}

func TestItServesBeforeTheCRDsComeAndAfterTheyGo(t *testing.T) {
	t.Parallel()
	s := stack.New(t, stack.Config{ControlPlane: controlplane.Config{NoCRDs: true}})
	n := newNode(t, s, stack.Options{})
	_, eks := n.pod("eks", "from-eks")
	n.expect(eks, "from-eks")
	_, declared := n.pod("app", "")
	n.Succeed(s.InstallCRDs(t.Context()))
	n.Succeed(s.Declare(t.Context(), n.namespace, "app", n.trusted("declared")))
	n.await(declared, "declared")

	n.Succeed(s.Mirror(t.Context(), s.AWS.Associate(n.namespace, "mirrored", "from-eks")))
	_, mirrored := n.pod("mirrored", "")
	n.awaitMetric("podcreds_watch_stale_seconds", is(0), "resource=mirroredassociations")
	n.expect(mirrored, "from-eks")
	n.Succeed(s.Client.RESTClient().Delete().AbsPath("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/mirroredassociations.podcreds.io").Do(t.Context()).Error())
	staleFor := func(seconds int) int {
		n.awaitMetric("podcreds_watch_stale_seconds", func(got int) bool { return got >= seconds }, "resource=mirroredassociations")
		n.expect(mirrored, "from-eks")
		return n.calls("mirrored")
	}
	if before, after := staleFor(3), staleFor(8); after != before {
		t.Errorf("%d calls in 5 s with no mirror", after-before)
	}
}

func TestACrashInAnOutageLosesNothing(t *testing.T) {
	t.Parallel()
	n := newNode(t, shared, stack.Options{})
	n.awaitKeys()
	pod, token := n.pod("app", "app-role")
	gone, goneToken := n.podOf("gone", "app")
	first := n.expect(token, "app-role")
	n.expect(goneToken, "app-role")
	wait.For(t, "saved state", func() error {
		files, _ := filepath.Glob(filepath.Join(n.agent.StateDir, "pod-*"))
		files = slices.DeleteFunc(files, func(file string) bool {
			info, err := os.Stat(file)
			return err != nil || info.Size() == 0
		})
		if len(files) != 2 {
			return fmt.Errorf("the files are %v", files)
		}
		return nil
	})
	n.upstreamDown()
	n.agent.Link.Down()
	n.agent.Kill()
	n.Succeed(shared.DeletePod(t.Context(), gone))
	n.Succeed(n.agent.Restart(t.Context()))
	for _, token := range []string{token, n.Token(pod)} {
		if n.expect(token, "app-role").AccessKeyID != first.AccessKeyID {
			t.Error("other credentials after the restart")
		}
	}
	n.agent.Link.Heal()
	n.awaitMetric("podcreds_agent_cached_pods", is(1))
	n.expect(goneToken, "403 PodGone")
}
