// Package lookup asks a source of associations about the pods that are waiting
// for admission. One read answers all the pods that it covers, so the cost
// follows the number of associations and not the rate of pods.
package lookup

import (
	"context"
	"log/slog"
	"time"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/webhook/names"
)

// Outcome is how a look-up ended. It is also the metric's label.
type Outcome string

// Only Found and Absent are answers.
const (
	Found   Outcome = "found"
	Absent  Outcome = "absent"
	Timeout Outcome = "timeout"
	Denied  Outcome = "denied"
	Failed  Outcome = "error"
)

// Answered reports whether the source said yes or no.
func (o Outcome) Answered() bool { return o == Found || o == Absent }

// Failure is what a source's error means for the calls that follow.
type Failure uint8

const (
	// Temporary is tried again.
	Temporary Failure = iota
	// Throttling is tried again, more slowly.
	Throttling
	// Denial ends the wait of every pod.
	Denial
)

// PageSize is how many associations a source is assumed to return with one call.
const PageSize = 100

// Entry is one association of a page.
type Entry struct {
	Account association.Account
	// ID is empty outside EKS.
	ID string
}

// Page is the result of one call. Next is the token of the next page, or empty.
type Page struct {
	Entries []Entry
	Next    string
}

// Source is a place that holds associations.
type Source interface {
	// List makes one call. It may return more than the scope asks for.
	List(ctx context.Context, scope names.Scope, token string) (Page, error)
	Classify(err error) Failure
}

// Progress is one page of a read.
type Progress struct {
	Page
	Scope names.Scope
	// Began is when the read's first call was sent, and Sent when this one was.
	Began, Sent time.Time
}

// Config describes a Queue.
type Config struct {
	Source Source
	// Kind names the source in the log.
	Kind string
	// Rate is the most calls a second.
	Rate float64
	// Timeout is the longest that a pod waits.
	Timeout time.Duration
	// Known, if set, yields the accounts that are believed to have an association. It only guides the choice of questions.
	Known func(yield func(association.Account) bool)
	// OnPage, if set, is called with no lock held for every page that was read for pods.
	OnPage func(Progress)
	// OnCall, if set, is called for every call that was made for pods.
	OnCall func()
	Log    *slog.Logger
}

// Question is what one pod asks.
type Question struct {
	Account association.Account
	// New gives the question priority when not all can be answered in time.
	New      bool
	Deadline time.Time
}
