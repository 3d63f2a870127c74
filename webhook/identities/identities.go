// Package identities follows the AWS webhook's identities file, whose accounts
// count as having an EKS association.
package identities

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/webhook/names"
	"podcreds.io/podcreds/webhook/reload"
)

const (
	// maxBytes is four times what 5,000 of the longest names take.
	maxBytes  = 8 << 20
	pollEvery = 250 * time.Millisecond
)

// File is safe for concurrent use. A nil File lists no account.
type File struct {
	path     string
	accounts atomic.Pointer[map[association.Account]bool]
	// loaded and wasEmpty describe earlier reads, and belong to load.
	loaded   []byte
	wasEmpty bool
}

// Open reads the file once. It need not exist yet.
func Open(path string) (*File, error) {
	i := &File{path: path}
	i.accounts.Store(&map[association.Account]bool{})
	return i, i.load()
}

// Run reloads the file until ctx ends, and calls changed after each change.
func (i *File) Run(ctx context.Context, log *slog.Logger, changed func()) {
	if _, err := os.Stat(i.path); err != nil {
		log.Warn("the identities file does not exist yet", "path", i.path)
	}
	reload.Every(ctx, pollEvery, log, func() error {
		before, err := i.accounts.Load(), i.load()
		if i.accounts.Load() != before {
			changed()
		}
		return err
	})
}

// Has reports whether the file lists the account.
func (i *File) Has(account association.Account) bool {
	return i != nil && (*i.accounts.Load())[account]
}

func (i *File) load() error {
	content, err := readLimited(i.path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// A file that is being rewritten is empty or missing for a moment.
	settled := len(content) > 0 || i.wasEmpty
	i.wasEmpty = len(content) == 0
	if !settled || bytes.Equal(content, i.loaded) {
		return nil
	}
	accounts, err := parse(content)
	if err != nil {
		return fmt.Errorf("%s: %w", i.path, err)
	}
	i.loaded = content
	i.accounts.Store(&accounts)
	return nil
}

func readLimited(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	content, err := io.ReadAll(io.LimitReader(file, maxBytes+1))
	if len(content) > maxBytes {
		return nil, fmt.Errorf("%s is larger than %d MiB", path, maxBytes>>20)
	}
	return content, err
}

func parse(content []byte) (map[association.Account]bool, error) {
	const shape = `want {"identities":[{"namespace":"...","serviceAccount":"..."}]}`
	content, _, err := transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), content)
	if err != nil || len(bytes.TrimSpace(content)) == 0 {
		return nil, err
	}
	var file struct {
		Identities []struct {
			Namespace      string `json:"namespace"`
			ServiceAccount string `json:"serviceAccount"`
		} `json:"identities"`
	}
	decoder := json.NewDecoder(bytes.NewReader(content))
	if err := decoder.Decode(&file); err != nil {
		return nil, fmt.Errorf("%s: %w", shape, err)
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("%s and nothing after it", shape)
	}
	if file.Identities == nil {
		// Other keys may sit beside the list, but without it they are a misspelling.
		strict := json.NewDecoder(bytes.NewReader(content))
		strict.DisallowUnknownFields()
		if err := strict.Decode(&file); err != nil {
			return nil, fmt.Errorf("%s: %w", shape, err)
		}
	}
	accounts := make(map[association.Account]bool, len(file.Identities))
	for n, identity := range file.Identities {
		account, ok := names.Typed(identity.Namespace, identity.ServiceAccount)
		if !ok {
			return nil, fmt.Errorf("identity %d: %.400q is not a valid namespace and serviceAccount", n+1, account)
		}
		accounts[account] = true
	}
	return accounts, nil
}
