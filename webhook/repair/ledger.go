package repair

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordination "k8s.io/client-go/kubernetes/typed/coordination/v1"
)

// The ledger is a stored format: an annotation that lists, oldest first and
// separated by spaces, a digest of each owner that has been repaired. It is on
// a Lease because the right to create ConfigMaps in kube-system is too great.
const (
	ledgerName       = "podcreds-webhook-repairs"
	ledgerAnnotation = "podcreds.io/repaired"
	// maxLedger is two repairs on each of 5,000 nodes, in 170 of the 256 KiB allowed.
	maxLedger = 10_000
)

// ledger remembers repairs across restarts and changes of leader.
type ledger struct {
	leases coordination.LeaseInterface
	// known holds the digests of the last read or write.
	known map[string]bool
}

func digest(o owner) string {
	sum := sha256.Sum256([]byte(o.Value()))
	return hex.EncodeToString(sum[:8])
}

// has may be behind. Only add is sure.
func (l *ledger) has(o owner) bool { return l.known[digest(o)] }

// add returns errMoot if the owner is already listed.
func (l *ledger) add(ctx context.Context, o owner) error {
	lease, digests, err := l.read(ctx)
	if err != nil {
		return err
	}
	if l.has(o) {
		return errMoot
	}
	digests = append(digests, digest(o))
	return l.write(ctx, lease, digests[max(0, len(digests)-maxLedger):])
}

func (l *ledger) remove(ctx context.Context, o owner) error {
	lease, digests, err := l.read(ctx)
	if err != nil {
		return err
	}
	own := digest(o)
	return l.write(ctx, lease, slices.DeleteFunc(digests, func(d string) bool { return d == own }))
}

func (l *ledger) read(ctx context.Context) (*coordinationv1.Lease, []string, error) {
	lease, err := l.leases.Get(ctx, ledgerName, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease, err = l.leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: ledgerName}}, metav1.CreateOptions{})
	}
	if err != nil {
		return nil, nil, err
	}
	digests := strings.Fields(lease.Annotations[ledgerAnnotation])
	l.remember(digests)
	return lease, digests, nil
}

func (l *ledger) write(ctx context.Context, lease *coordinationv1.Lease, digests []string) error {
	metav1.SetMetaDataAnnotation(&lease.ObjectMeta, ledgerAnnotation, strings.Join(digests, " "))
	_, err := l.leases.Update(ctx, lease, metav1.UpdateOptions{})
	if err == nil {
		l.remember(digests)
	}
	return err
}

func (l *ledger) remember(digests []string) {
	l.known = make(map[string]bool, len(digests))
	for _, d := range digests {
		l.known[d] = true
	}
}
