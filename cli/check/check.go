// Package check holds the findings of explain and status, and prints them.
// Their JSON is an interface for scripts, so fields and causes only ever get added.
package check

import (
	"fmt"

	"podcreds.io/podcreds/internal/report"
)

// Level is how a check came out.
type Level string

// The levels. Only Problem and Unknown reach a verdict.
const (
	OK   Level = "ok"
	Note Level = "note"
	// Past is something that went wrong earlier, and is not known to be wrong now.
	Past    Level = "past"
	Warning Level = "warning"
	// Unknown means that something could not be read.
	Unknown Level = "unknown"
	Problem Level = "problem"
)

// Cause names what a check found. docs/troubleshooting.md has an entry for each.
type Cause string

// Check is one finding.
type Check struct {
	Name    string   `json:"name"`
	Level   Level    `json:"level"`
	Cause   Cause    `json:"cause,omitempty"`
	Summary string   `json:"summary"`
	Details []string `json:"details,omitempty"`
	Fixes   []Fix    `json:"fixes,omitempty"`
}

// Fix is one step to take.
type Fix struct {
	// Cause is set where the fix answers one of several possible causes.
	Cause   Cause   `json:"cause,omitempty"`
	Text    string  `json:"text"`
	Command Command `json:"command,omitempty"`
	Policy  *Policy `json:"policy,omitempty"`
}

// Policy is an IAM policy document.
type Policy struct {
	Version   string      `json:"Version"`
	Statement []Statement `json:"Statement"`
}

// Statement is one statement of a Policy.
type Statement struct {
	Sid       string                       `json:"Sid,omitempty"`
	Effect    string                       `json:"Effect"`
	Principal map[string]string            `json:"Principal,omitempty"`
	Action    []string                     `json:"Action"`
	Resource  string                       `json:"Resource,omitempty"`
	Condition map[string]map[string]string `json:"Condition,omitempty"`
}

// Allow returns a policy that allows what the statement names.
func Allow(statement Statement) *Policy {
	statement.Effect = "Allow"
	return &Policy{Version: "2012-10-17", Statement: []Statement{statement}}
}

// New returns a check with no name yet.
func New(level Level, cause Cause, summary string, details ...string) Check {
	return Check{Level: level, Cause: cause, Summary: summary, Details: details}
}

// WrongSettings is the finding about a wrong cluster name or region, which no change in IAM would cure.
func WrongSettings(cause report.Cause, summary string, details ...string) Check {
	advice, _ := (&report.Facts{Cause: cause}).Advice()
	return New(Problem, Cause(cause), summary, details...).With(Fix{Text: advice.Fix + "."})
}

// With returns the check with more fixes.
func (c Check) With(fixes ...Fix) Check {
	c.Fixes = append(c.Fixes, fixes...)
	return c
}

// Verdict returns the check that decides: the first problem, or else the first
// unknown. With neither it is a plain OK.
func Verdict(checks []Check) Check {
	for _, level := range []Level{Problem, Unknown} {
		for _, c := range checks {
			if c.Level == level {
				return c
			}
		}
	}
	return Check{Level: OK}
}

// Count returns "1 pod" or "2 pods".
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
