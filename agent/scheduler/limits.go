package scheduler

import "golang.org/x/time/rate"

// Kind is the reason for a call. An earlier kind has priority over a later one.
type Kind uint8

const (
	// None is no call.
	None Kind = iota
	// First is for a pod that has asked, and has neither credentials nor a failed call.
	First
	// Unverified is First for a token that only AWS can check.
	Unverified
	// Change follows a change to the pod's association.
	Change
	// Retry is for a pod that should get credentials soon.
	Retry
	// Renewal is for a pod whose credentials have time left.
	Renewal
	// Backfill is for a refused pod with no known association, in its window.
	Backfill
	// Refused is for a refused pod after its window.
	Refused
	kinds
)

// Rate is a token bucket. The zero value is no limit.
type Rate struct{ PerSecond, Burst int }

func (r Rate) limiter() *rate.Limiter {
	if r == (Rate{}) {
		return nil
	}
	return rate.NewLimiter(rate.Limit(r.PerSecond), r.Burst)
}

// Limit bounds one kind of call, below the ceiling.
type Limit struct {
	// Node is for all owners together, and Owner for each.
	Node, Owner Rate
	// OwnerAtOnce, if above zero, is the most calls that one owner has in flight.
	OwnerAtOnce int
}

// Limits are all of a node's limits.
type Limits struct {
	Ceiling Rate
	Kinds   [kinds]Limit
}

// Defaults returns the limits of every agent. AWS's quota is shared by a whole
// AWS account. What one owner can keep up stays under the ceiling's rate, so the
// ceiling's burst is there when a full node starts.
func Defaults(renewalsPerSecond int) Limits {
	return Limits{Ceiling: Rate{100, 1500}, Kinds: [kinds]Limit{
		Unverified: {OwnerAtOnce: 32},
		// A tenant can edit an Association at will. The burst is two calls for each of 250 pods.
		Change:   {Owner: Rate{10, 500}},
		Retry:    {Node: Rate{50, 50}},
		Renewal:  {Node: Rate{renewalsPerSecond, 10 * renewalsPerSecond}},
		Backfill: {Node: Rate{10, 30}},
		Refused:  {Node: Rate{2, 10}},
	}}
}
