// Package journal records what the agent decides: an audit line in the log, and
// for a refusal an Event on the pod, since several SDKs hide the error's message.
package journal

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/report"
)

const (
	// repeatAfter is half the hour for which the API server keeps an Event.
	repeatAfter = 30 * time.Minute
	// maxRemembered bounds the pods whose Events are being deduplicated. Past it there are no new Events.
	maxRemembered = 4096
)

// reported is when a pod last got an Event for each cause.
type reported map[report.Cause]time.Time

// Journal is safe for concurrent use and never waits for the API server.
type Journal struct {
	log    *slog.Logger
	client *kube.Client
	node   string
	// queued wakes Run.
	queued chan struct{}
	// lines limits the audit lines about bad requests, which any pod can send at will.
	lines *rate.Limiter

	mu       sync.Mutex
	reported map[token.Pod]reported
	// unwritten holds each pod's latest Event until the API server has it.
	unwritten map[token.Pod]*kube.Event
	skipped   int
}

// New returns a journal that needs Run. With a nil client it writes no Events.
func New(log *slog.Logger, client *kube.Client, node string) *Journal {
	return &Journal{
		log: log, client: client, node: node,
		queued: make(chan struct{}, 1), lines: rate.NewLimiter(1, 50), reported: map[token.Pod]reported{}, unwritten: map[token.Pod]*kube.Event{},
	}
}

func (j *Journal) audit(action string, pod token.Pod, more ...slog.Attr) {
	attrs := []slog.Attr{slog.String("action", action)}
	if pod.UID != "" {
		attrs = append(attrs, slog.String("namespace", pod.Account.Namespace), slog.String("pod", pod.Name),
			slog.String("podUid", pod.UID), slog.String("serviceAccount", pod.Account.Name))
	}
	j.log.LogAttrs(context.Background(), slog.LevelInfo, "audit", append(attrs, more...)...)
}

// Issued records new credentials. A renewal replaces ones that were still valid.
func (j *Journal) Issued(pod token.Pod, credentials *exchange.Credentials, renewal bool) {
	action := "issue"
	if renewal {
		action = "renewal"
	}
	j.audit(action, pod, slog.String("origin", string(credentials.Origin)), slog.String("role", credentials.Role),
		slog.String("accessKeyId", credentials.AccessKeyID), slog.Time("expires", credentials.Expires),
		slog.String("requestId", credentials.RequestID))

	j.mu.Lock()
	defer j.mu.Unlock()
	if !renewal && j.reported[pod] != nil {
		// The next refusal gets an Event again, so that a pod's latest Event stays true.
		delete(j.reported, pod)
		j.enqueue(pod, "Normal", report.ReasonRecovered, credentials.Facts(pod.Account), "service account "+pod.Account.String()+" now has credentials for "+credentials.Role)
	}
}

// Refused records that an exchange left a pod with no credentials. Role is the one expected, if known.
func (j *Journal) Refused(pod token.Pod, role string, refusal *fault.Error) {
	j.audit("refusal", pod, slog.String("role", role), slog.String("cause", string(refusal.Cause)),
		slog.String("reason", refusal.Describe()), slog.String("code", refusal.Code), slog.String("requestId", refusal.RequestID))
	j.warnPod(pod, refusal)
}

// Rejected records a request that was refused for its token or its pod. Pod is
// zero unless the token is genuine.
func (j *Journal) Rejected(pod token.Pod, source netip.Addr, refusal *fault.Error) {
	if pod.UID != "" && refusal.Cause == report.TokenExpired {
		j.warnPod(pod, refusal)
	}
	j.mu.Lock()
	skipped, write := j.skipped, j.lines.Allow()
	j.skipped++
	if write {
		j.skipped = 0
	}
	j.mu.Unlock()
	if write {
		j.audit("refusal", pod, slog.String("source", source.String()), slog.String("cause", string(refusal.Cause)),
			slog.String("reason", refusal.Describe()), slog.String("requestId", refusal.RequestID), slog.Int("skippedBefore", skipped))
	}
}

// RenewalFailed records that a pod lives on its cached credentials.
func (j *Journal) RenewalFailed(pod token.Pod, failure *fault.Error) {
	j.log.Warn("cannot renew; serving cached credentials", "namespace", pod.Account.Namespace, "pod", pod.Name,
		"cause", failure.Cause, "reason", failure.Describe(), "requestId", failure.RequestID)
}

// Forget frees what is kept about a pod. Its unwritten Event stays, since it may say why a Job failed.
func (j *Journal) Forget(pod token.Pod) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.reported, pod)
}

func (j *Journal) warnPod(pod token.Pod, refusal *fault.Error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.reported[pod] == nil {
		if len(j.reported) >= maxRemembered {
			return
		}
		j.reported[pod] = reported{}
	}
	if time.Since(j.reported[pod][refusal.Cause]) >= repeatAfter {
		j.reported[pod][refusal.Cause] = time.Now()
		j.enqueue(pod, "Warning", string(refusal.Cause), refusal.Facts, refusal.Error())
	}
}

func (j *Journal) prune() {
	j.mu.Lock()
	defer j.mu.Unlock()
	maps.DeleteFunc(j.reported, func(_ token.Pod, causes reported) bool {
		maps.DeleteFunc(causes, func(_ report.Cause, at time.Time) bool { return time.Since(at) > 2*repeatAfter })
		return len(causes) == 0
	})
}
