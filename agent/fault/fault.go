// Package fault is the agent's one error type. A fault's cause decides its HTTP
// status, its retries, its metric label and its Event's reason.
package fault

import (
	"net/http"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// Error says why a pod gets no credentials. It is shown to the pod, so it holds no secret.
type Error struct {
	report.Facts
	// Pending marks a refusal that may yet turn into credentials.
	Pending bool
}

// New returns a fault that AWS had no part in.
func New(cause report.Cause, account association.Account, detail string) *Error {
	return &Error{Facts: report.Facts{Cause: cause, Account: account, Detail: detail}}
}

// Error names the service account, the cause and the fix.
func (e *Error) Error() string {
	if e.RequestID == "" {
		return e.Describe()
	}
	return e.Describe() + " (AWS request id " + e.RequestID + ")"
}

// Temporary reports a failure that says nothing about the pod's right to a role.
func (e *Error) Temporary() bool {
	return e.Cause == report.AssociationUnknown || e.Cause == report.NodeCredentials || e.Cause.WrongSetting() ||
		e.Cause == report.Throttled || e.Cause == report.UpstreamUnavailable || e.Cause == report.TooManyRequests
}

// Denial reports an answer that takes the pod's role away.
func (e *Error) Denial() bool {
	return e.Cause == report.NoAssociation || e.Cause == report.TrustRefused || e.Cause == report.NodeRoleDenied
}

// Status is 503 for "not yet", since Java and Rust do not retry 429, and 403 for
// "no", since Java drops the body of a 404.
func (e *Error) Status() int {
	switch {
	case e.Pending || e.Temporary():
		return http.StatusServiceUnavailable
	case e.Cause == report.MissingToken || e.Cause == report.MalformedToken:
		return http.StatusBadRequest
	}
	return http.StatusForbidden
}
