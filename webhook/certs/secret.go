package certs

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"maps"
	"slices"
	"time"
)

// The Secret's keys, all PEM. This is a stored format, shared by replicas of
// different releases; other keys are left alone.
const (
	// chainKey holds the newest serving certificate, followed by its CA.
	chainKey = "tls.crt"
	// privateKey holds that certificate's key.
	privateKey = "tls.key"
	// bundleKey holds every CA that some replica may be serving under.
	bundleKey = "ca.crt"
)

// stored is a Secret's data, with its certificate parsed.
type stored struct {
	data map[string][]byte
	pair *tls.Certificate
}

// renew returns what the Secret should hold. serving is this replica's own
// certificate, if any: its CA stays in the bundle even when the Secret is wiped.
func renew(data map[string][]byte, serving *tls.Certificate, hosts []string, now time.Time, lifetime time.Duration) (stored, error) {
	next := stored{data: map[string][]byte{}}
	maps.Copy(next.data, data)
	pair, err := tls.X509KeyPair(data[chainKey], data[privateKey])
	if err != nil || !serves(&pair, hosts, now) || !now.Before(renewAt(&pair, lifetime)) {
		if err == nil {
			// Replicas that disagree on names, in a rollout, would otherwise take turns for ever.
			hosts = slices.Concat(hosts, pair.Leaf.DNSNames)
		}
		if next.data[chainKey], next.data[privateKey], err = issue(hosts, now, lifetime); err != nil {
			return stored{}, err
		}
		if pair, err = tls.X509KeyPair(next.data[chainKey], next.data[privateKey]); err != nil {
			return stored{}, err
		}
	}
	next.pair = &pair

	var bundle [][]byte
	candidates := decode(data[bundleKey])
	if serving != nil {
		candidates = append(candidates, authority(serving))
	}
	for _, der := range append(candidates, authority(&pair)) {
		ca, err := x509.ParseCertificate(der)
		if err == nil && now.Before(ca.NotAfter) && !slices.ContainsFunc(bundle, func(kept []byte) bool { return bytes.Equal(kept, der) }) {
			bundle = append(bundle, der)
		}
	}
	next.data[bundleKey] = encode(bundle...)
	return next, nil
}

// renewAt is two thirds through the certificate's life, or through the
// configured lifetime if that has been lowered since.
func renewAt(pair *tls.Certificate, lifetime time.Duration) time.Time {
	issued := pair.Leaf.NotBefore.Add(backdate)
	return issued.Add(min(lifetime, pair.Leaf.NotAfter.Sub(issued)) / 3 * 2)
}
