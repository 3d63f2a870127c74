// Package state keeps the agent's cache across a restart of its container. It is
// only a cache: whatever is missing, damaged or from another setup is a cold start.
package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
)

// maxFileBytes is over twice the size of a pod's file with four tokens of the greatest size.
const maxFileBytes = 128 << 10

// Dir is a directory of small JSON files, each after its SHA-256 checksum. A nil Dir keeps nothing.
type Dir struct {
	path    string
	binding string
	log     *slog.Logger
	warned  sync.Once
}

// Open creates the directory if need be, and returns nil for an empty path.
// Binding goes into every checksum, so files written under another one do not load.
func Open(path, binding string, log *slog.Logger) (*Dir, error) {
	if path == "" {
		return nil, nil
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("--state-dir: %w", err)
	}
	return &Dir{path: path, binding: binding, log: log}, nil
}

func (d *Dir) checksum(name string, payload []byte) []byte {
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %s", d.binding, name, payload))
	return sum[:]
}

// Save writes a file in place, since the checksum catches a torn one. A failure
// costs only the saved copy, so it is logged once and not returned.
func Save[T any](d *Dir, name string, value T) {
	if d == nil {
		return
	}
	payload, err := json.Marshal(value)
	if err == nil {
		err = os.WriteFile(filepath.Join(d.path, name), append(d.checksum(name, payload), payload...), 0o600)
	}
	if err != nil {
		// The older copy may hold a role that the pod no longer has.
		d.Remove(name)
		d.warn(err)
	}
}

// Load reads a file, and removes it if it is damaged.
func Load[T any](d *Dir, name string) (T, bool) {
	var value, none T
	if d == nil {
		return none, false
	}
	file, err := os.Open(filepath.Join(d.path, name))
	if err != nil {
		return none, false
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes))
	if err != nil || len(data) < sha256.Size || !bytes.Equal(data[:sha256.Size], d.checksum(name, data[sha256.Size:])) ||
		json.Unmarshal(data[sha256.Size:], &value) != nil {
		d.log.Info("dropped a state file that is damaged or from another setup", "file", name)
		d.Remove(name)
		return none, false
	}
	return value, true
}

// Names lists the files whose names match a pattern.
func (d *Dir) Names(pattern string) []string {
	if d == nil {
		return nil
	}
	// Glob fails only on a malformed pattern.
	names, _ := fs.Glob(os.DirFS(d.path), pattern)
	return names
}

// Remove deletes a file if it is there.
func (d *Dir) Remove(name string) {
	if d == nil {
		return
	}
	if err := os.Remove(filepath.Join(d.path, name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		d.warn(err)
	}
}

func (d *Dir) warn(err error) {
	d.warned.Do(func() { d.log.Warn("cannot write state; a restart will start cold", "error", err) })
}
