package relay

import (
	"context"
	"encoding/json"
	"net/http"
	"time"

	"podcreds.io/podcreds/agent/client"
	"podcreds.io/podcreds/agent/exchange"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
)

// retrySTSAfter spares STS, which the pods of a whole AWS account share.
const retrySTSAfter = 2 * time.Second

// FromAgent asks the node's agent for each request, so that a changed role arrives as soon as it would without a relay.
func FromAgent(agent *client.Client) Source {
	return func(ctx context.Context) Result {
		answer, err := agent.Fetch(ctx)
		if err != nil {
			return unavailable(err.Error())
		}
		if answer.Status != http.StatusOK {
			refusal := answer.Refusal()
			return Result{Answer: client.Refuse(answer.Status, refusal.Code, refusal.Message)}
		}
		var credentials struct{ Expiration time.Time }
		if json.Unmarshal(answer.Body, &credentials) != nil || credentials.Expiration.IsZero() {
			return unavailable("what answers at the agent's address sends no credentials")
		}
		return Result{Answer: answer, Expires: credentials.Expiration}
	}
}

// FromSTS assumes an association's roles as an agent would, for a node that has none.
func FromSTS(readToken func() (string, error), sts *exchange.Client, spec association.Spec) Source {
	return func(ctx context.Context) Result {
		raw, err := readToken()
		if err != nil {
			return unavailable(err.Error())
		}
		var credentials *exchange.Credentials
		t, failure := token.Parse(raw)
		if failure == nil {
			credentials, failure = sts.Declared(ctx, t, spec)
		}
		if failure != nil {
			return Result{Answer: client.Refuse(failure.Status(), failure.Cause, failure.Error()), ReuseFor: retrySTSAfter}
		}
		return Result{
			Answer:  client.Answer{Status: http.StatusOK, Body: credentials.Body(credentials.Expires)},
			Expires: time.Now().Add(credentials.Lifetime), ReuseFor: credentials.Lifetime / 2,
		}
	}
}
