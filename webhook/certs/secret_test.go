package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"slices"
	"testing"
	"time"
)

const (
	host     = "podcreds-webhook.kube-system.svc"
	lifetime = 300 * time.Hour
)

func renewed(t *testing.T, data map[string][]byte, serving *tls.Certificate, now time.Time, hosts ...string) stored {
	t.Helper()
	state, err := renew(data, serving, append(hosts, host), now, lifetime)
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func (s stored) trusts(pair *tls.Certificate, now time.Time) bool {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(s.data[bundleKey])
	_, err := pair.Leaf.Verify(x509.VerifyOptions{DNSName: host, Roots: roots, CurrentTime: now})
	return err == nil
}

func (s stored) authorities() int { return bytes.Count(s.data[bundleKey], []byte("BEGIN")) }

func TestRotationOverlaps(t *testing.T) {
	start := time.Now().Truncate(time.Second)
	first := renewed(t, map[string][]byte{"other": []byte("kept")}, nil, start)
	if keys := slices.Sorted(maps.Keys(first.data)); !slices.Equal(keys, []string{"ca.crt", "other", "tls.crt", "tls.key"}) {
		t.Errorf("the Secret has %v", keys)
	}
	if !first.trusts(first.pair, start.Add(-30*time.Minute)) {
		t.Error("an API server with a slow clock refuses the certificate")
	}
	if same := renewed(t, first.data, first.pair, start.Add(199*time.Hour)); !maps.EqualFunc(same.data, first.data, bytes.Equal) {
		t.Error("the Secret changed before its time")
	}
	now := start.Add(200 * time.Hour)
	second := renewed(t, first.data, nil, now)
	if second.authorities() != 2 || !second.trusts(first.pair, now) || !second.trusts(second.pair, now) {
		t.Error("old and new are not both trusted")
	}
	now = start.Add(301 * time.Hour)
	if later := renewed(t, second.data, second.pair, now); later.authorities() != 1 || !later.trusts(second.pair, now) {
		t.Error("the expired CA is still there, or the current one is not")
	}
	if shorter, err := renew(first.data, nil, []string{host}, start.Add(time.Hour), time.Hour); err != nil || shorter.authorities() != 2 {
		t.Errorf("a lowered lifetime does not rotate: %v", err)
	}
}

func TestDamageKeepsTheServedCA(t *testing.T) {
	now := time.Now()
	good, other := renewed(t, nil, nil, now), renewed(t, nil, nil, now)
	for name, data := range map[string]map[string][]byte{
		"wiped":     nil,
		"garbage":   {chainKey: []byte("x"), privateKey: []byte("y"), bundleKey: encode([]byte("z"))},
		"wrong key": {chainKey: good.data[chainKey], privateKey: other.data[privateKey]},
		"cut short": {chainKey: encode(other.pair.Certificate[0])[:40], privateKey: other.data[privateKey]},
		"replaced":  other.data,
	} {
		if state := renewed(t, data, good.pair, now); !state.trusts(good.pair, now) || !state.trusts(state.pair, now) || state.authorities() != 2 {
			t.Errorf("%s: the bundle is %s", name, state.data[bundleKey])
		}
	}
}

func TestReplicasWithOtherNamesAgree(t *testing.T) {
	now := time.Now()
	first := renewed(t, nil, nil, now, "old.kube-system.svc")
	second := renewed(t, first.data, nil, now, "new.kube-system.svc", "127.0.0.1")
	if third := renewed(t, second.data, first.pair, now, "old.kube-system.svc"); !maps.EqualFunc(third.data, second.data, bytes.Equal) {
		t.Error("the first replica issues again")
	}
}

func TestRestartsWithNoSecretKeepTheBundleSmall(t *testing.T) {
	now := time.Now()
	resident := renewed(t, inherit(nil, nil), nil, now)
	for range 3 * maxInherited {
		restarted := renewed(t, inherit(nil, resident.data[bundleKey]), nil, now)
		before := resident.pair
		resident = renewed(t, inherit(resident.data, restarted.data[bundleKey]), resident.pair, now)
		if !resident.pair.Leaf.Equal(before.Leaf) || !resident.trusts(before, now) || !resident.trusts(restarted.pair, now) {
			t.Fatal("a running replica changed its certificate, or one is not trusted")
		}
	}
	if n := resident.authorities(); n > maxInherited+1 {
		t.Errorf("the bundle has %d CAs", n)
	}
}
