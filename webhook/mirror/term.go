package mirror

import (
	"sync"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/client-go/util/workqueue"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/pause"
)

// restAfter is how long after the latest new pod the mirror slows down. Every call is a CloudTrail event that somebody pays for.
const restAfter = time.Minute

// term is the state of one term of leadership.
type term struct {
	*Mirror
	objects Objects
	cluster Cluster
	queue   workqueue.TypedRateLimitingInterface[association.Account]
	// These wake the three loops.
	lister, describer, comparer chan struct{}

	// writePace and countedAt belong to the writer.
	writePace *rate.Limiter
	countedAt time.Time

	// mu guards the rest.
	mu sync.Mutex
	// entries holds what EKS is believed to have.
	entries map[association.Account]*entry
	// startedAt is when the term began, and activeAt when the latest pod or ACK object came.
	startedAt, activeAt time.Time
	// listingBegan is the start of the latest whole listing, and confirmAt when another is due for a removal.
	listingBegan, confirmAt time.Time
}

type entry struct {
	spec association.MirroredSpec
	// appearedAt and seenAt are when EKS first and last listed it. They are zero for an entry that an earlier leader left.
	appearedAt, seenAt time.Time
	// missedAt is when a listing first lacked it.
	missedAt time.Time
	// describedAt is the last try, even if it failed. describeAt, if set, is when it is described out of turn.
	describedAt, describeAt time.Time
	// changedAt is when its ACK or Crossplane object last changed.
	changedAt time.Time
}

// newTerm believes the stored objects, so a new leader removes and rewrites nothing.
func newTerm(m *Mirror, objects Objects, cluster Cluster) *term {
	now := time.Now()
	t := &term{
		Mirror: m, objects: objects, cluster: cluster, queue: newQueue(), writePace: newWritePace(),
		lister: make(chan struct{}, 1), describer: make(chan struct{}, 1), comparer: make(chan struct{}, 1),
		entries: map[association.Account]*entry{}, startedAt: now, activeAt: now,
	}
	for _, spec := range objects.All {
		if spec.Origin != association.EKS {
			continue
		}
		e := &entry{spec: spec}
		if spec.RoleARN == "" {
			e.describeAt = now
		}
		t.entries[accountOf(spec)] = e
	}
	return t
}

func accountOf(spec association.MirroredSpec) association.Account {
	return association.MirroredObject{Spec: spec}.Account()
}

// resting needs mu.
func (t *term) resting(now time.Time) bool { return now.Sub(t.activeAt) >= restAfter }

func (t *term) activate() {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	if t.resting(now) {
		pause.Wake(t.lister)
		pause.Wake(t.describer)
	}
	t.activeAt = now
}
