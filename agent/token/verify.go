package token

import (
	"context"
	"slices"
	"strings"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/internal/report"
)

// skew is how far the API server's clock may be ahead of the node's.
const skew = time.Minute

// Verifier checks what a token alone can show.
type Verifier struct {
	Keys *Keys
	// Audiences are those that are accepted. A token needs one of them.
	Audiences []string
	// Node is this node's name, or empty when there is no cluster to ask.
	Node string
	Now  func() time.Time
}

// Verify refuses a token that is certainly no good here, expiry aside. One that
// the keys cannot check comes back with Verified unset, for AWS to check.
func (v *Verifier) Verify(ctx context.Context, raw string) (*Token, *fault.Error) {
	p, refusal := parse(raw)
	if refusal != nil {
		return nil, refusal
	}
	reject := func(cause report.Cause, why string) (*Token, *fault.Error) {
		return nil, fault.New(cause, p.token.Pod.Account, "the token that names service account "+p.token.Pod.Account.String()+" "+why)
	}
	if !slices.ContainsFunc(v.Audiences, p.claims.Audience.Contains) {
		return reject(report.TokenRejected, "has the wrong audience. Project it with the audience "+strings.Join(v.Audiences, " or "))
	}
	if v.Node != "" && p.token.Node != "" && p.token.Node != v.Node {
		return reject(report.WrongNode, "is bound to node "+p.token.Node+", and this is "+v.Node)
	}

	keyID := p.signature.Signatures[0].Header.KeyID
	set := v.Keys.current()
	if set.Issuer != p.claims.Issuer || len(set.Keys.Key(keyID)) == 0 {
		set = v.Keys.refreshed(ctx)
	}
	if set.Issuer != "" && set.Issuer != p.claims.Issuer {
		return reject(report.TokenRejected, "has the wrong issuer. This cluster's is "+set.Issuer)
	}
	keys := set.Keys.Key(keyID)
	if len(keys) == 0 {
		return p.token, nil
	}
	if _, err := p.signature.Verify(keys[0]); err != nil {
		return reject(report.TokenRejected, "has a signature that the cluster's key does not match")
	}
	// A token from the future more likely means that this node's clock is behind, so AWS decides.
	p.token.Verified = p.claims.NotBefore == nil || p.claims.NotBefore.Time().Before(v.Now().Add(skew))
	return p.token, nil
}
