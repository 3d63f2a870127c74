package token_test

import (
	"context"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"podcreds.io/podcreds/agent/state"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/agent/token/tokentest"
	"podcreds.io/podcreds/internal/report"
)

// apiServer publishes a signer's key, and is away while it has none.
type apiServer struct {
	signer atomic.Pointer[tokentest.Signer]
	reads  atomic.Int32
}

func (a *apiServer) Read(ctx context.Context, path string) ([]byte, error) {
	a.reads.Add(1)
	if signer := a.signer.Load(); signer != nil {
		return signer.Read(ctx, path)
	}
	return nil, errors.New("connection refused")
}

func newVerifier(t testing.TB, reader token.Reader, dir *state.Dir) *token.Verifier {
	t.Helper()
	keys := token.NewKeys(reader, dir, slog.New(slog.DiscardHandler))
	var group sync.WaitGroup
	ctx := t.Context()
	group.Go(func() { keys.Run(ctx) })
	t.Cleanup(group.Wait)
	return &token.Verifier{Keys: keys, Audiences: []string{"other", tokentest.Audience}, Node: tokentest.Node, Now: time.Now}
}

func TestVerify(t *testing.T) { synctest.Test(t, testVerify) }

func testVerify(t *testing.T) {
	signer, stranger, forger := tokentest.NewSigner(t), tokentest.NewSigner(t), tokentest.NewSigner(t)
	forger.Key.KeyID = signer.Key.KeyID
	verifier := newVerifier(t, signer, nil)
	with := func(change func(*tokentest.Claims)) string {
		claims := tokentest.NewClaims("api", "api-1")
		change(&claims)
		return signer.Sign(t, claims)
	}
	good := with(func(*tokentest.Claims) {})
	parts := strings.Split(good, ".")
	header := func(text string) string { return base64.RawURLEncoding.EncodeToString([]byte(text)) + "." + parts[1] }
	payload, _ := base64.RawURLEncoding.DecodeString(parts[1])
	const verified, forAWS report.Cause = "verified", "left to AWS"

	for name, c := range map[string]struct {
		raw  string
		want report.Cause
	}{
		"good":             {good, verified},
		"no node claim":    {with(func(c *tokentest.Claims) { c.Kubernetes.Node.Name = "" }), verified},
		"two audiences":    {with(func(c *tokentest.Claims) { c.Audience = append(c.Audience, "x") }), verified},
		"unknown key":      {stranger.Sign(t, tokentest.NewClaims("api", "api-1")), forAWS},
		"from the future":  {with(func(c *tokentest.Claims) { c.NotBefore += 3600 }), forAWS},
		"forged":           {forger.Sign(t, tokentest.NewClaims("api", "api-1")), report.TokenRejected},
		"wrong audience":   {with(func(c *tokentest.Claims) { c.Audience = []string{"sts.amazonaws.com"} }), report.TokenRejected},
		"wrong issuer":     {with(func(c *tokentest.Claims) { c.Issuer += "/" }), report.TokenRejected},
		"no pod":           {with(func(c *tokentest.Claims) { c.Kubernetes.Pod = tokentest.Reference{} }), report.TokenRejected},
		"other subject":    {with(func(c *tokentest.Claims) { c.Subject += "2" }), report.TokenRejected},
		"path in a name":   {with(func(c *tokentest.Claims) { c.Kubernetes.Pod.Name = "a/../b" }), report.TokenRejected},
		"escape in a node": {with(func(c *tokentest.Claims) { c.Kubernetes.Node.Name = "a\x1b[2Jb" }), report.TokenRejected},
		"other node":       {with(func(c *tokentest.Claims) { c.Kubernetes.Node.Name = "far" }), report.WrongNode},
		"no expiry":        {with(func(c *tokentest.Claims) { c.Expiry = 0 }), report.MalformedToken},
		"upper-case claim": {signer.SignPayload(t, []byte(strings.Replace(string(payload), `"exp"`, `"EXP"`, 1))), report.MalformedToken},
		"repeated claim":   {signer.SignPayload(t, append([]byte(`{"exp":1,`), payload[1:]...)), report.MalformedToken},
		"deep claims":      {signer.SignPayload(t, []byte(strings.Repeat("[", 5000))), report.MalformedToken},
		"alg none":         {header(`{"alg":"none"}`) + ".", report.MalformedToken},
		"no signature":     {header(`{"alg":"ES256","kid":"new"}`) + ".", report.MalformedToken},
		"HMAC":             {header(`{"alg":"HS256"}`) + "." + parts[2], report.MalformedToken},
		"not a JWT":        {"hunter2-hunter2-hunter2", report.MalformedToken},
		"too long":         {with(func(c *tokentest.Claims) { c.ID = strings.Repeat("x", token.MaxBytes) }), report.MalformedToken},
	} {
		parsed, refusal := verifier.Verify(t.Context(), c.raw)
		got := forAWS
		switch {
		case refusal != nil:
			got = refusal.Cause
			if strings.Contains(refusal.Error(), c.raw[len(c.raw)-20:]) || strings.ContainsRune(refusal.Error(), '\x1b') {
				t.Errorf("%s: the message quotes the token", name)
			}
		case parsed.Verified:
			got = verified
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestLongestRealTokenFitsThreeTimes(t *testing.T) {
	long := strings.Repeat("a", 253)
	claims := tokentest.NewClaims(long, long)
	claims.Kubernetes.Node.Name, claims.Kubernetes.Pod.UID = long, long[:36]
	raw := rsaSigner(t).Sign(t, claims)
	if _, refusal := token.Parse(raw); refusal != nil || 3*len(raw) > token.MaxBytes {
		t.Errorf("a token of %d bytes: %v", len(raw), refusal)
	}
}

func TestKeysFollowARotationWithoutFloodingTheAPIServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, next, junk := &apiServer{}, tokentest.NewSigner(t), tokentest.NewSigner(t).Sign(t, tokentest.NewClaims("api", "api-1"))
		api.signer.Store(tokentest.NewSigner(t))
		verifier := newVerifier(t, api, nil)
		for range 600 {
			_, _ = verifier.Verify(t.Context(), junk)
			time.Sleep(100 * time.Millisecond)
		}
		if reads := api.reads.Load(); reads > 2*13 {
			t.Errorf("a minute of unknown key ids cost %d reads", reads)
		}
		time.Sleep(10 * time.Second)
		api.signer.Store(next)
		if parsed, refusal := verifier.Verify(t.Context(), next.Sign(t, tokentest.NewClaims("api", "api-1"))); refusal != nil || !parsed.Verified {
			t.Errorf("the first token of a new key was not verified: %v", refusal)
		}
	})
}

func TestSavedKeysVerifyWhileTheAPIServerIsAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, err := state.Open(t.TempDir(), "", slog.New(slog.DiscardHandler))
		if err != nil {
			t.Fatal(err)
		}
		signer := tokentest.NewSigner(t)
		raw := signer.Sign(t, tokentest.NewClaims("api", "api-1"))
		if parsed, _ := newVerifier(t, &apiServer{}, dir).Verify(t.Context(), raw); parsed == nil || parsed.Verified {
			t.Fatal("with no keys, the token should be left to AWS")
		}
		newVerifier(t, signer, dir)
		synctest.Wait()
		if parsed, refusal := newVerifier(t, &apiServer{}, dir).Verify(t.Context(), raw); refusal != nil || !parsed.Verified {
			t.Errorf("not verified: %v", refusal)
		}
	})
}

func TestTokensDoNotPrint(t *testing.T) {
	parsed, _ := token.Parse(tokentest.NewSigner(t).Sign(t, tokentest.NewClaims("api", "api-1")))
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+v %#v", parsed, *parsed, parsed)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "token", parsed)
	if strings.Contains(out.String(), parsed.Raw[:20]) {
		t.Error("a token was printed")
	}
}

func FuzzVerify(f *testing.F) {
	signer := tokentest.NewSigner(f)
	good := signer.Sign(f, tokentest.NewClaims("api", "api-1"))
	payload, _ := base64.RawURLEncoding.DecodeString(strings.Split(good, ".")[1])
	f.Add(`{"alg":"ES256","kid":"`+signer.Key.KeyID+`"}`, string(payload), "c2ln")
	f.Add(`{"alg":"RS256","jwk":{"kty":"RSA","n":"AQAB","e":"AQAB"},"crit":["b64"],"b64":false}`, `{"exp":1e300}`, "..")
	verifier := newVerifier(f, signer, nil)
	f.Fuzz(func(t *testing.T, header, claims, signature string) {
		encode := base64.RawURLEncoding.EncodeToString
		// A cancelled context spares each unknown key id its wait.
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		parsed, refusal := verifier.Verify(ctx, encode([]byte(header))+"."+encode([]byte(claims))+"."+signature)
		if (parsed == nil) == (refusal == nil) {
			t.Fatal("want either a token or a refusal")
		}
		if parsed != nil && (parsed.Verified || strings.ContainsAny(parsed.Pod.Account.Name+parsed.Pod.Name+parsed.Pod.UID, "/ \n`$")) {
			t.Fatalf("accepted %+v", parsed.Pod)
		}
	})
}

func rsaSigner(t testing.TB) *tokentest.Signer {
	t.Helper()
	key, err := rsa.GenerateKey(rand.Reader, 2048)
	if err != nil {
		t.Fatal(err)
	}
	return tokentest.SignerOf(t, key)
}

func BenchmarkVerify(b *testing.B) {
	signer := rsaSigner(b)
	verifier, raw := newVerifier(b, signer, nil), signer.Sign(b, tokentest.NewClaims("api", "api-1"))
	for b.Loop() {
		if parsed, refusal := verifier.Verify(b.Context(), raw); refusal != nil || !parsed.Verified {
			b.Fatal("not verified")
		}
	}
}
