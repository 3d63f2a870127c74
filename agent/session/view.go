package session

import (
	"time"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/internal/association"
)

// settleTime is how long EKS Auth may lag behind a change to an association.
const settleTime = 90 * time.Second

// view is what a session has seen of its service account's associations. It is
// saved with the credentials, so a restart forgets no change and finds those it missed.
type view struct {
	// Set holds the last known value of each kind: "unknown" changes nothing in it.
	Set association.Set `json:"set"`
	// EKSChangedAt is when the EKS association was last created, changed or deleted.
	EKSChangedAt time.Time `json:"eksChangedAt"`
	// ShownFrom is the time from which an answer that matches the mirror shows that EKS Auth has that
	// change. An answer tells only the id and the role, so it cannot show a new policy before settlesAt.
	ShownFrom time.Time `json:"shownFrom"`
	// DeletedID is the EKS association that went, until another comes.
	DeletedID string `json:"deletedId,omitempty"`
	// NewUntil is when the latest association of any origin stops being new.
	NewUntil time.Time `json:"newUntil"`

	// mirrorUnknown is set while the watcher cannot tell what the mirror holds.
	mirrorUnknown bool
}

// change is what an update means for a pod that has no credentials.
type change uint8

const (
	unchanged change = iota
	removed
	// arrived is an association that is new or was changed a moment ago.
	arrived
)

func (v *view) settlesAt() time.Time { return v.EKSChangedAt.Add(settleTime) }

// update takes in what the watcher says.
func (v *view) update(next association.Set, now Now) change {
	result := unchanged
	if v.mirrorUnknown = !next.MirroredKnown; next.MirroredKnown {
		result = v.updateMirrored(&next.Mirrored, now)
		v.Set.Mirrored, v.Set.MirroredKnown = next.Mirrored, true
	}
	if next.DeclaredKnown {
		switch is := &next.Declared; {
		case *is == v.Set.Declared:
		case !is.Exists():
			result = max(result, removed)
		case v.Set.DeclaredKnown || now.Wall.Sub(is.ChangedAt) < settleTime:
			result = arrived
		}
		v.Set.Declared, v.Set.DeclaredKnown = next.Declared, true
	}
	if result == arrived {
		v.NewUntil = now.Add(settleTime)
	}
	return result
}

func (v *view) updateMirrored(is *association.Association, now Now) change {
	was := &v.Set.Mirrored
	wasEKS, isEKS := was.Origin == association.EKS, is.Origin == association.EKS
	age := max(now.Wall.Sub(is.ChangedAt), 0)
	switch {
	case *was == *is, !wasEKS && !is.Exists():
		return unchanged
	case wasEKS && !isEKS:
		v.EKSChangedAt, v.ShownFrom, v.DeletedID = now.Time, time.Time{}, was.ID
		return removed
	case !isEKS:
		// An ACK or Crossplane object says nothing about credentials.
		if !v.Set.MirroredKnown && age >= settleTime {
			return unchanged
		}
		return arrived
	case wasEKS && was.ID == is.ID && was.Role() != "":
		// A new role shows this update, unless it could be that of an earlier one that EKS Auth still lags behind.
		shows := is.Role() != was.Role() && (!was.Modified || !now.Before(v.settlesAt()))
		if v.EKSChangedAt, v.ShownFrom = now.Time, now.Time; !shows {
			v.ShownFrom = v.settlesAt()
		}
		return arrived
	case v.Set.MirroredKnown && is.ID != was.ID && is.ID != v.DeletedID:
		// The watcher saw it appear, which dates it better than the node's wall clock does.
		age = 0
	}
	// This is the first sight of the association, or of its description. The id shows its creation, but no update.
	v.EKSChangedAt, v.ShownFrom, v.DeletedID = now.Add(-age), time.Time{}, ""
	if is.Modified {
		v.ShownFrom = v.settlesAt()
	}
	if age >= settleTime {
		return unchanged
	}
	return arrived
}

// standing is how credentials compare with the view.
type standing uint8

const (
	confirmed standing = iota
	// disputed credentials differ from the mirror, though EKS Auth has had time to catch up. Probably the mirror lags.
	disputed
	stale
)

// judge is the one rule of staleness: credentials are stale from a change to
// their association until an answer from AWS that must reflect that change.
func (v *view) judge(g *grant) standing {
	if g == nil {
		return confirmed
	}
	matches := v.matchesMirror(g.Credentials)
	switch {
	case v.declaredDiffers(g.Credentials):
		return stale
	case matches && !g.IssuedAt.Before(v.ShownFrom):
		return confirmed
	case g.IssuedAt.Before(v.settlesAt()):
		return stale
	}
	return disputed
}

// declaredDiffers reports credentials from a Declared association that has since changed or gone.
func (v *view) declaredDiffers(c *exchange.Credentials) bool {
	return c.Origin == association.Declared && v.Set.DeclaredKnown && c.Spec != v.Set.Declared.Spec
}

// revokes reports credentials from a Declared association that has gone. No call to AWS would ever show that.
func (v *view) revokes(c *exchange.Credentials) bool {
	return v.declaredDiffers(c) && !v.Set.Declared.Exists()
}

func (v *view) matchesMirror(c *exchange.Credentials) bool {
	mirrored := &v.Set.Mirrored
	if mirrored.Origin != association.EKS {
		return c.Origin != association.EKS || v.DeletedID == ""
	}
	return c.Origin == association.EKS &&
		(c.AssociationID == "" || mirrored.ID == "" || c.AssociationID == mirrored.ID) &&
		(mirrored.Role() == "" || c.IsRole(mirrored.Role()))
}

func (v *view) declaredWins() bool { return v.Set.InEffect().Origin == association.Declared }
