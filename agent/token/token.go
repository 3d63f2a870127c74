// Package token reads and verifies projected service account tokens. Its errors
// quote no part of a token, and so never pass on a library's message.
package token

import (
	"log/slog"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	josejson "github.com/go-jose/go-jose/v4/json"
	"github.com/go-jose/go-jose/v4/jwt"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// MaxBytes is over three times the size of a token in which every name has its greatest length.
const MaxBytes = 8 << 10

// Pod is who a token is about. It is the key of all per-pod state, so that two
// tokens share state only if they agree on the account as well as the pod.
type Pod struct {
	Account association.Account
	Name    string
	UID     string
}

// Token is a parsed token. It does not change once it is shared.
type Token struct {
	// Raw is the secret itself.
	Raw string
	Pod Pod
	// Node is empty if the pod had no node when the token was issued.
	Node    string
	Expires time.Time
	// Verified is set once the cluster's keys or AWS have vouched for the claims.
	Verified bool
}

func (t Token) String() string { return "token of " + t.Pod.Account.String() }

// GoString keeps the secret out of %#v.
func (t Token) GoString() string { return t.String() }

// LogValue keeps the secret out of logs.
func (t Token) LogValue() slog.Value { return slog.StringValue(t.String()) }

// CheckExpiry refuses a token that has run out.
func (t *Token) CheckExpiry(now time.Time) *fault.Error {
	if now.Before(t.Expires) {
		return nil
	}
	return fault.New(report.TokenExpired, t.Pod.Account, "it expired at "+t.Expires.UTC().Format(time.RFC3339))
}

type reference struct {
	Name string `json:"name"`
	UID  string `json:"uid"`
}

type claims struct {
	Issuer     string           `json:"iss"`
	Subject    string           `json:"sub"`
	Audience   jwt.Audience     `json:"aud"`
	Expiry     *jwt.NumericDate `json:"exp"`
	NotBefore  *jwt.NumericDate `json:"nbf"`
	Kubernetes struct {
		Namespace      string    `json:"namespace"`
		Node           reference `json:"node"`
		Pod            reference `json:"pod"`
		ServiceAccount reference `json:"serviceaccount"`
	} `json:"kubernetes.io"`
}

type parsed struct {
	token     *Token
	claims    claims
	signature *jose.JSONWebSignature
}

// Parse reads a token's claims and leaves it unverified.
func Parse(raw string) (*Token, *fault.Error) {
	p, err := parse(raw)
	return p.token, err
}

func parse(raw string) (parsed, *fault.Error) {
	var nobody association.Account
	var p parsed
	if len(raw) > MaxBytes {
		return p, fault.New(report.MalformedToken, nobody, "it is over the limit of 8 KiB")
	}
	// These are the algorithms that an API server signs with. "none" and HMAC are not among them.
	signature, err := jose.ParseSignedCompact(raw, []jose.SignatureAlgorithm{jose.RS256, jose.ES256, jose.ES384, jose.ES512})
	if err != nil || strings.HasSuffix(raw, ".") {
		return p, fault.New(report.MalformedToken, nobody, "it is not a signed JWT")
	}
	p.signature = signature
	c := &p.claims
	if josejson.Unmarshal(signature.UnsafePayloadWithoutVerification(), c) != nil || c.Expiry == nil {
		return p, fault.New(report.MalformedToken, nobody, "its claims are unreadable or have no expiry")
	}
	k := &c.Kubernetes
	pod := Pod{Account: association.Account{Namespace: k.Namespace, Name: k.ServiceAccount.Name}, Name: k.Pod.Name, UID: k.Pod.UID}
	if !isName(pod.Account.Namespace) || strings.Contains(pod.Account.Namespace, ".") || !isName(pod.Account.Name) ||
		!isName(pod.Name) || !isName(pod.UID) || k.Node.Name != "" && !isName(k.Node.Name) ||
		c.Subject != "system:serviceaccount:"+pod.Account.Namespace+":"+pod.Account.Name {
		return p, fault.New(report.TokenRejected, nobody, "it is not bound to a pod and its service account")
	}
	p.token = &Token{Raw: raw, Pod: pod, Node: k.Node.Name, Expires: c.Expiry.Time()}
	return p, nil
}

// isName keeps claims to the alphabet of Kubernetes names and UIDs, so that even
// unverified ones are harmless in a path, a message or a suggested command.
func isName(text string) bool {
	const longest = 253
	return text != "" && len(text) <= longest && text[0] != '.' && text[0] != '-' &&
		strings.Trim(text, "abcdefghijklmnopqrstuvwxyz0123456789.-") == ""
}
