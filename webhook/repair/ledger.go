package repair

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/webhook/lease"
)

// The ledger is an annotation that lists unfinished repairs, oldest first and separated by
// spaces. It is on a Lease because the right to create ConfigMaps in kube-system is too great.
const (
	// LedgerLease is its Lease's name.
	LedgerLease      = "podcreds-webhook-repairs"
	ledgerAnnotation = "podcreds.io/repaired"
	entryFormat      = "%x.%x.%x.%x"
	// maxEntries is one on each of 5,000 nodes, in 235 of the 256 KiB allowed.
	maxEntries = 5000
)

// digest stands for a UID or a name, in 48 bits.
type digest uint64

func digestOf(text string) digest {
	sum := sha256.Sum256([]byte(text))
	return digest(binary.BigEndian.Uint64(sum[:]) >> 16)
}

// entry records an eviction. It is written first, so a crash cannot lead to a loop.
type entry struct {
	owner, place, pod digest
	// newest is the creation time of the newest pod in the place. Any later one counts as the replacement.
	newest int64
}

// ledger remembers evictions across restarts and changes of leader.
type ledger struct {
	lease lease.Store
	// entries is as of the last read or write. loaded is false before the first.
	entries []entry
	loaded  bool
}

// change returns errMoot if the stored entries are not the ones that the caller has seen.
func (l *ledger) change(ctx context.Context, edit func([]entry) []entry) error {
	seen := l.entries
	stored, err := l.read(ctx)
	if err != nil {
		return err
	}
	if !slices.Equal(seen, l.entries) {
		return errMoot
	}
	entries := edit(slices.Clone(seen))
	entries = entries[max(0, len(entries)-maxEntries):]
	fields := make([]string, len(entries))
	for i, e := range entries {
		fields[i] = fmt.Sprintf(entryFormat, e.owner, e.place, e.pod, e.newest)
	}
	metav1.SetMetaDataAnnotation(&stored.Metadata, ledgerAnnotation, strings.Join(fields, " "))
	if err = l.lease.Write(ctx, stored); err == nil {
		l.entries = entries
	}
	return err
}

func (l *ledger) read(ctx context.Context) (*lease.Lease, error) {
	stored, err := l.lease.Read(ctx)
	if err != nil {
		return nil, err
	}
	l.entries, l.loaded = nil, true
	for field := range strings.FieldsSeq(stored.Metadata.Annotations[ledgerAnnotation]) {
		var e entry
		if _, err := fmt.Sscanf(field, entryFormat, &e.owner, &e.place, &e.pod, &e.newest); err == nil {
			l.entries = append(l.entries, e)
		}
	}
	return stored, nil
}

func (l *ledger) add(ctx context.Context, e entry) error {
	return l.change(ctx, func(entries []entry) []entry {
		return append(slices.DeleteFunc(entries, func(old entry) bool { return old.owner == e.owner && old.place == e.place }), e)
	})
}

func (l *ledger) remove(ctx context.Context, done map[entry]bool) error {
	return l.change(ctx, func(entries []entry) []entry {
		return slices.DeleteFunc(entries, func(e entry) bool { return done[e] })
	})
}
