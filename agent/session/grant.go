package session

import (
	"time"

	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/internal/report"
)

const (
	// reserve is the life that a renewal keeps in hand. With under 15 minutes left,
	// botocore asks again before every call.
	reserve = 20 * time.Minute
	// margin is the least life that credentials need to be worth sending.
	margin = time.Second
	// staleLife is the expiry that a pod is told while its role may be about to
	// change, so that its SDK asks again soon and does not keep the old role for hours.
	staleLife = 15 * time.Minute
)

// grant is a pod's credentials, with their times on the steady clock. It does not change.
type grant struct {
	Credentials *exchange.Credentials `json:"credentials"`
	// IssuedAt is when the call was sent, so Deadline errs early.
	IssuedAt time.Time `json:"issuedAt"`
	Deadline time.Time `json:"deadline"`
	RenewAt  time.Time `json:"renewAt"`
	// body is the answer, rendered once.
	body []byte
}

func newGrant(credentials *exchange.Credentials, sentAt time.Time, retention time.Duration, jitter float64) *grant {
	life := credentials.Lifetime
	keep := min(retention, max(life-reserve, life/2))
	return &grant{
		Credentials: credentials,
		IssuedAt:    sentAt,
		Deadline:    sentAt.Add(life),
		// Up to a quarter early, so that pods that start together do not renew together.
		RenewAt: sentAt.Add(keep - scale(keep, jitter/4)),
		body:    credentials.Body(credentials.Expires),
	}
}

func scale(d time.Duration, factor float64) time.Duration { return time.Duration(float64(d) * factor) }

// valid is false for a nil grant.
func (g *grant) valid(now time.Time) bool { return g != nil && g.Deadline.Sub(now) > margin }

// overdueAt is halfway from the renewal to the end.
func (g *grant) overdueAt() time.Time { return g.RenewAt.Add(g.Deadline.Sub(g.RenewAt) / 2) }

// staleExpiry leaves at most staleLife to run.
func (g *grant) staleExpiry(now time.Time) time.Time {
	return g.Credentials.Expires.Add(-max(g.Deadline.Sub(now)-staleLife, 0)).Truncate(time.Second)
}

func (g *grant) describe(expires time.Time) report.Credentials {
	return report.Credentials{Origin: g.Credentials.Origin, Role: g.Credentials.Role, AccessKeyID: g.Credentials.AccessKeyID, Expires: expires}
}
