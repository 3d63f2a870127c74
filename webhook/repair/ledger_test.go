package repair

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"podcreds.io/podcreds/webhook/lease/leasetest"
)

func TestLedgerOutlastsItsLeader(t *testing.T) {
	store := &leasetest.Store{}
	first, second := ledger{lease: store}, ledger{lease: store}
	err := first.change(t.Context(), func(entries []entry) []entry {
		for i := range maxEntries + 1 {
			entries = append(entries, entry{digestOf("owner"), digestOf(fmt.Sprint(i)), digestOf("pod"), time.Now().Unix()})
		}
		return entries
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := second.add(t.Context(), entry{}); !errors.Is(err, errMoot) {
		t.Errorf("a leader that has not seen the entries adds one: %v", err)
	}
	if !slices.Equal(first.entries, second.entries) || len(second.entries) != maxEntries || second.entries[0].place != digestOf("1") {
		t.Errorf("%d entries were read", len(second.entries))
	}
	stored, err := store.Read(t.Context())
	if size := len(stored.Metadata.Annotations[ledgerAnnotation]); err != nil || size > 250<<10 {
		t.Errorf("the annotation has %d bytes: %v", size, err)
	}
}
