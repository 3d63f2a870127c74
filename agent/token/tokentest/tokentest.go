// Package tokentest signs tokens as an API server does, for the agent's tests.
package tokentest

import (
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
)

// Reference names an object in a token.
type Reference struct {
	Name string `json:"name"`
	UID  string `json:"uid"`
}

// Claims are those of a projected token.
type Claims struct {
	Issuer     string   `json:"iss"`
	Subject    string   `json:"sub"`
	Audience   []string `json:"aud"`
	Expiry     int64    `json:"exp,omitempty"`
	NotBefore  int64    `json:"nbf"`
	ID         string   `json:"jti"`
	Kubernetes struct {
		Namespace      string    `json:"namespace"`
		Node           Reference `json:"node,omitzero"`
		Pod            Reference `json:"pod,omitzero"`
		ServiceAccount Reference `json:"serviceaccount"`
	} `json:"kubernetes.io"`
}

// What NewClaims puts in a token.
const (
	Issuer    = "https://issuer.invalid"
	Audience  = "pods.eks.amazonaws.com"
	Node      = "node"
	Namespace = "shop"
)

// NewClaims returns claims that last a day.
func NewClaims(account, pod string) Claims {
	c := Claims{
		Issuer: Issuer, Subject: "system:serviceaccount:" + Namespace + ":" + account, Audience: []string{Audience},
		Expiry: time.Now().Add(24 * time.Hour).Unix(), NotBefore: time.Now().Unix(), ID: rand.Text(),
	}
	c.Kubernetes.Namespace, c.Kubernetes.Node.Name = Namespace, Node
	c.Kubernetes.Pod, c.Kubernetes.ServiceAccount.Name = Reference{Name: pod, UID: "uid-" + pod}, account
	return c
}

// Signer holds one signing key.
type Signer struct {
	// Key's id can be changed, to forge a token.
	Key jose.JSONWebKey
}

// NewSigner makes a key.
func NewSigner(t testing.TB) *Signer {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	return SignerOf(t, key)
}

// SignerOf signs with an RSA or P-256 key, under the id that an API server gives it.
func SignerOf(t testing.TB, key crypto.Signer) *Signer {
	t.Helper()
	der, err := x509.MarshalPKIXPublicKey(key.Public())
	must(t, err)
	id, algorithm := sha256.Sum256(der), jose.RS256
	if _, ok := key.(*ecdsa.PrivateKey); ok {
		algorithm = jose.ES256
	}
	return &Signer{Key: jose.JSONWebKey{Key: key, KeyID: base64.RawURLEncoding.EncodeToString(id[:]), Algorithm: string(algorithm)}}
}

// Sign returns a token.
func (s *Signer) Sign(t testing.TB, claims Claims) string {
	t.Helper()
	payload, err := json.Marshal(claims)
	must(t, err)
	return s.SignPayload(t, payload)
}

// SignPayload returns a token with any payload.
func (s *Signer) SignPayload(t testing.TB, payload []byte) string {
	t.Helper()
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(s.Key.Algorithm), Key: s.Key}, nil)
	must(t, err)
	signed, err := signer.Sign(payload)
	must(t, err)
	raw, err := signed.CompactSerialize()
	must(t, err)
	return raw
}

// Read answers as an API server that publishes only this key.
func (s *Signer) Read(_ context.Context, path string) ([]byte, error) {
	if path == "/openid/v1/jwks" {
		return json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{s.Key.Public()}})
	}
	return json.Marshal(map[string]string{"issuer": Issuer})
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
