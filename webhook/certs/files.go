// Package certs supplies the webhook's serving certificate: from files, or
// issued and rotated by the replicas themselves.
package certs

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"podcreds.io/podcreds/webhook/reload"
)

// Files follows a certificate that another program renews.
type Files struct {
	certPath, keyPath string
	log               *slog.Logger
	current           atomic.Pointer[tls.Certificate]
}

// OpenFiles fails unless the files hold a matching pair now.
func OpenFiles(certPath, keyPath string, log *slog.Logger) (*Files, error) {
	f := &Files{certPath: certPath, keyPath: keyPath, log: log}
	return f, f.load()
}

func (f *Files) load() error {
	pair, err := tls.LoadX509KeyPair(f.certPath, f.keyPath)
	if err != nil {
		return fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	f.current.Store(&pair)
	return nil
}

// Run reloads the files until ctx ends.
func (f *Files) Run(ctx context.Context) { reload.Every(ctx, 5*time.Second, f.log, f.load) }

// Current returns the last good pair.
func (f *Files) Current() *tls.Certificate { return f.current.Load() }

// Ready is always nil, since OpenFiles has succeeded.
func (*Files) Ready() error { return nil }
