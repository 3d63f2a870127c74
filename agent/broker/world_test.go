package broker_test

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/netip"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/agent/broker"
	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/journal"
	"podcreds.io/podcreds/agent/metrics"
	"podcreds.io/podcreds/agent/scheduler"
	"podcreds.io/podcreds/agent/session"
	"podcreds.io/podcreds/agent/state"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/agent/token/tokentest"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

const rolePrefix = "arn:aws:iam::111122223333:role/"

// facts are what a test sets about AWS and the watcher. Maps are keyed by account name.
type facts struct {
	// roles is what EKS Auth knows, and sets is what the watcher does.
	roles map[string]string
	sets  map[string]association.Set
	blind bool
	// mirrorStopped leaves the mirror readable, but not current.
	mirrorStopped bool
	// outage is for all of AWS. The other two are for EKS Auth alone.
	outage, eksOutage report.Cause
	eksSilent         bool
	// refusals holds the answer to every call for an account.
	refusals map[string]report.Cause
	// versions counts the changes that EKS Auth has of each association, and ids holds any id but "a-1".
	versions map[string]int
	ids      map[string]string
	latency  time.Duration
	lifetime time.Duration
	// perSecond, if set, throttles calls past that many in a second.
	perSecond int
	// rejected holds the tokens that AWS does not accept.
	rejected map[string]bool
	wallStep time.Duration
	calls    []call
	tracked  map[string]bool
	log      bytes.Buffer
}

type call struct {
	at        time.Time
	pod       string
	throttled bool
}

// world is a broker with fakes around it. It lives in a synctest bubble.
type world struct {
	*broker.Broker
	t      *testing.T
	config broker.Config
	dir    string
	signer *tokentest.Signer
	stop   func()

	mu    sync.Mutex
	facts facts
}

func defaults() broker.Config {
	return broker.Config{
		Policy: session.Policy{OnEKS: true, Hold: 10 * time.Second, Window: 30 * time.Second, Retention: 3 * time.Hour},
		Limits: scheduler.Defaults(3), MaxPods: 2000,
	}
}

func inWorld(t *testing.T, config broker.Config, test func(*testing.T, *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, config: config, signer: tokentest.NewSigner(t), stop: func() {}, facts: facts{
			roles: map[string]string{}, sets: map[string]association.Set{}, rejected: map[string]bool{}, tracked: map[string]bool{},
			versions: map[string]int{}, ids: map[string]string{}, latency: 50 * time.Millisecond, lifetime: 6 * time.Hour,
		}}
		w.restart()
		defer func() { w.stop() }()
		test(t, w)
	})
}

// restart replaces the broker. State carries over if dir is set.
func (w *world) restart() {
	w.stop()
	log := slog.New(slog.NewJSONHandler(w, nil))
	dir, err := state.Open(w.dir, "", log)
	if err != nil {
		w.t.Fatal(err)
	}
	w.Broker = broker.New(broker.Config{
		Policy: w.config.Policy, Limits: w.config.Limits, MaxPods: w.config.MaxPods,
		Exchanger: w, Associations: watcher{w}, Journal: journal.New(log, nil, ""), Metrics: metrics.New(),
		State: dir, Steady: time.Now, Wall: w.wall,
	})
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	running := w.Broker
	group.Go(func() { running.Run(ctx) })
	w.stop = func() { cancel(); group.Wait() }
}

func (w *world) with(use func(*facts)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	use(&w.facts)
}

func (w *world) wall() (now time.Time) {
	w.with(func(f *facts) { now = time.Now().Add(f.wallStep) })
	return now
}

func (w *world) Write(line []byte) (int, error) {
	w.with(func(f *facts) { f.log.Write(line) })
	return len(line), nil
}

func (w *world) logged(text string) (count int) {
	synctest.Wait()
	w.with(func(f *facts) { count = strings.Count(f.log.String(), text) })
	return count
}

// calls returns the times of the calls since a moment, for pods whose names have a prefix.
func (w *world) calls(prefix string, since time.Time) (times []time.Time) {
	synctest.Wait()
	w.with(func(f *facts) {
		for _, c := range f.calls {
			if strings.HasPrefix(c.pod, prefix) && !c.at.Before(since) {
				times = append(times, c.at)
			}
		}
	})
	return times
}

func (w *world) issue(ctx context.Context, t *token.Token, c *exchange.Credentials) (*exchange.Credentials, *fault.Error) {
	var cause report.Cause
	var latency time.Duration
	w.with(func(f *facts) {
		cause, latency, c.Lifetime = cmp.Or(f.outage, f.refusals[t.Pod.Account.Name]), f.latency, f.lifetime
		if c.Origin == association.EKS {
			if cause = cmp.Or(cause, f.eksOutage); f.eksSilent {
				latency = time.Hour
			}
		}
		recent := 0
		for i := len(f.calls) - 1; f.perSecond > 0 && i >= 0 && time.Since(f.calls[i].at) < time.Second; i-- {
			if !f.calls[i].throttled {
				recent++
			}
		}
		switch {
		case cause != "":
		case f.perSecond > 0 && recent >= f.perSecond:
			cause = report.Throttled
		case f.rejected[t.Raw]:
			cause = report.TokenRejected
		case c.Role == rolePrefix:
			cause = report.NoAssociation
		}
		f.calls = append(f.calls, call{at: time.Now(), pod: t.Pod.Name, throttled: cause == report.Throttled})
		c.AccessKeyID = fmt.Sprintf("%s %s %d %d", path.Base(c.Role), t.Pod.Name, len(f.calls), f.versions[t.Pod.Account.Name])
	})
	c.SecretAccessKey, c.SessionToken, c.Expires = "secret", "session", time.Now().Add(c.Lifetime)
	select {
	case <-time.After(latency):
	case <-ctx.Done():
		cause = report.UpstreamUnavailable
	}
	if cause != "" {
		return nil, &fault.Error{Facts: report.Facts{Cause: cause, RequestID: "id"}}
	}
	return c, nil
}

func (w *world) EKS(ctx context.Context, t *token.Token) (*exchange.Credentials, *fault.Error) {
	c := &exchange.Credentials{Origin: association.EKS}
	w.with(func(f *facts) {
		c.Role, c.AssociationID = rolePrefix+f.roles[t.Pod.Account.Name], cmp.Or(f.ids[t.Pod.Account.Name], "a-1")
	})
	return w.issue(ctx, t, c)
}

func (w *world) Declared(ctx context.Context, t *token.Token, spec association.Spec) (*exchange.Credentials, *fault.Error) {
	return w.issue(ctx, t, &exchange.Credentials{Origin: association.Declared, Role: spec.RoleARN, Spec: spec})
}

type watcher struct{ *world }

func (w watcher) Get(pod token.Pod) (set association.Set) {
	account := pod.Account
	w.with(func(f *facts) {
		if !f.blind {
			set = f.sets[account.Name]
			set.MirroredKnown, set.DeclaredKnown = true, true
		}
	})
	return set
}

func (watcher) Fill(context.Context, association.Account) error { return nil }

func (w watcher) MirrorCurrent(context.Context) (current bool) {
	w.with(func(f *facts) { current = !f.mirrorStopped })
	return current
}

func (w watcher) Track(account association.Account) {
	w.with(func(f *facts) { f.tracked[account.Name] = true })
}

func (w watcher) Untrack(account association.Account) {
	w.with(func(f *facts) { delete(f.tracked, account.Name) })
}

// In these three, the empty role means none.

func (w *world) eksAuthKnows(account, role string) {
	w.with(func(f *facts) { f.roles[account] = role })
}

func (w *world) mirror(account, role string) {
	w.announce(account, func(set *association.Set) {
		modified := set.Mirrored.Exists()
		if set.Mirrored = newAssociation(association.EKS, role); role != "" {
			set.Mirrored.ID, set.Mirrored.Modified = "a-1", modified
		}
	})
}

func (w *world) declare(account, role string) {
	w.announce(account, func(set *association.Set) { set.Declared = newAssociation(association.Declared, role) })
}

func newAssociation(origin association.Origin, role string) association.Association {
	if role == "" {
		return association.Association{}
	}
	return association.Association{Origin: origin, Spec: association.Spec{RoleARN: rolePrefix + "team/" + role}, ChangedAt: time.Now().UTC()}
}

func (w *world) announce(account string, change func(*association.Set)) {
	w.with(func(f *facts) {
		set := f.sets[account]
		change(&set)
		f.sets[account] = set
	})
	w.Changed(association.Account{Namespace: tokentest.Namespace, Name: account})
}

// settled gives an account an association that is long past any lag.
func (w *world) settled(account, role string) {
	w.eksAuthKnows(account, role)
	w.mirror(account, role)
	time.Sleep(time.Hour)
}

func (w *world) unverified(account, pod string) *token.Token {
	t, refusal := token.Parse(w.signer.Sign(w.t, tokentest.NewClaims(account, pod)))
	if refusal != nil {
		w.t.Fatal(refusal)
	}
	return t
}

func (w *world) token(account, pod string) *token.Token {
	t := w.unverified(account, pod)
	t.Verified = true
	return t
}

// answer is the outcome of one request.
type answer struct {
	// is holds the role's name, or the status and cause of a refusal.
	is      string
	pod     string
	key     string
	expires time.Time
	took    time.Duration
}

func (w *world) ask(t *token.Token) answer { return w.askFrom(w.t.Context(), t, "10.0.0.1") }

func (w *world) askFrom(ctx context.Context, t *token.Token, source string) answer {
	began := time.Now()
	body, refusal := w.Get(ctx, t, func() netip.Addr { return netip.MustParseAddr(source) })
	a := answer{took: time.Since(began)}
	var parsed struct {
		AccessKeyID string    `json:"AccessKeyId"`
		Expiration  time.Time `json:"Expiration"`
	}
	switch {
	case refusal != nil:
		a.is = fmt.Sprint(refusal.Status(), " ", refusal.Cause)
	case json.Unmarshal(body, &parsed) == nil:
		fields := strings.Fields(parsed.AccessKeyID)
		a.is, a.pod, a.key, a.expires = fields[0], fields[1], parsed.AccessKeyID, parsed.Expiration
	}
	return a
}

// expect asks, and fails unless the answer is the one wanted and comes within a span of the bubble's time.
func (w *world) expect(t *token.Token, want string, within time.Duration) answer {
	w.t.Helper()
	a := w.ask(t)
	if a.is != want || a.took > within || a.pod != "" && a.pod != t.Pod.Name {
		w.t.Errorf("%s got %q (pod %q) after %s, want %q within %s", t.Pod.Name, a.is, a.pod, a.took, want, within)
	}
	return a
}

// expectLife asks, and fails unless the pod gets a role at once or after a brief hold, with a short life or a long one.
func (w *world) expectLife(t *token.Token, role string, short bool) {
	w.t.Helper()
	if left := time.Until(w.expect(t, role, time.Second).expires); left < 14*time.Minute || short != (left <= 15*time.Minute+time.Second) {
		w.t.Errorf("%s was told that %s lasts %s", t.Pod.Name, role, left)
	}
}

const short, long = true, false

// each runs n functions at once and waits for them.
func each(n int, do func(i int)) {
	var group sync.WaitGroup
	for i := range n {
		group.Go(func() { do(i) })
	}
	group.Wait()
}

const (
	atOnce = time.Duration(0)
	// oneTrip is the fake's latency.
	oneTrip = 50 * time.Millisecond
)

var ever time.Time
