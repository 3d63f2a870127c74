// Package tools finds the outside programs that tests run, and builds ours.
// A missing tool is installed or is an error; it is never a reason to skip.
package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// sets maps each tool to the set of scripts/tools.sh that holds it.
var sets = map[string]string{
	"etcd":                    "etcd",
	"kube-apiserver":          "kube",
	"kube-controller-manager": "kube",
	"kube-scheduler":          "kube",
	"kubectl":                 "kube",
	"helm":                    "kube",
	"kubelet":                 "node",
	"kube-proxy":              "node",
	"aws":                     "clients",
	"terraform":               "terraform",
	"krew":                    "krew",
	"promtool":                "prometheus",
	"prometheus":              "prometheus",
}

// Root returns the checkout that holds the working directory.
func Root() (string, error) {
	dir, err := os.Getwd()
	if err != nil {
		return "", err
	}
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "scripts", "tools.sh")); err == nil {
			return dir, nil
		}
	}
	return "", errors.New("the working directory is not inside a podcreds checkout")
}

// Install makes sure that a set of scripts/tools.sh is installed, and returns its prefix.
func Install(ctx context.Context, set string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	if out, err := exec.CommandContext(ctx, filepath.Join(root, "scripts", "tools.sh"), set).CombinedOutput(); err != nil {
		return "", fmt.Errorf("scripts/tools.sh %s: %w\n%s", set, err, out)
	}
	return filepath.EvalSymlinks(filepath.Join(root, ".tools", set))
}

// Find returns the path of a tool: from KUBEBUILDER_ASSETS, from PATH, or else
// the pinned one, which it installs if need be.
func Find(ctx context.Context, name string) (string, error) {
	if assets := os.Getenv("KUBEBUILDER_ASSETS"); assets != "" {
		if path, err := exec.LookPath(filepath.Join(assets, name)); err == nil {
			return path, nil
		}
	}
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	set, ok := sets[name]
	if !ok {
		return "", fmt.Errorf("%s is not on PATH: install it with the system's package manager", name)
	}
	prefix, err := Install(ctx, set)
	if err != nil {
		return "", err
	}
	path, err := exec.LookPath(filepath.Join(prefix, "bin", name))
	if err != nil {
		return "", fmt.Errorf("put %s on PATH, or install micromamba and remove %s: %w", name, prefix, err)
	}
	return path, nil
}

// Path is Find for tests.
func Path(t testing.TB, name string) string {
	t.Helper()
	path, err := Find(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Binary is Build for tests.
func Binary(t testing.TB, pkg string) string {
	t.Helper()
	path, err := Build(t.Context(), pkg)
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Build compiles the main package in a directory, such as "./cmd/podcreds-agent", once per
// process. The binary has the race detector if the caller has it.
func Build(ctx context.Context, pkg string) (string, error) {
	return build(ctx, target{pkg, Race})
}

// BuildStatic is Build with the flags of a release, and for ./cmd its Go version, whatever the caller has.
func BuildStatic(ctx context.Context, pkg string) (string, error) {
	return build(ctx, target{pkg, false})
}

type target struct {
	pkg  string
	race bool
}

var (
	builtMu sync.Mutex
	built   = map[target]string{}
)

func build(ctx context.Context, t target) (string, error) {
	builtMu.Lock()
	defer builtMu.Unlock()
	if path, ok := built[t]; ok {
		return path, nil
	}
	root, err := Root()
	if err != nil {
		return "", err
	}
	dir, flag, cgo := filepath.Join(root, "bin", "static"), "-trimpath", "CGO_ENABLED=0"
	if t.race {
		dir, flag, cgo = filepath.Join(root, "bin", "race"), "-race", "CGO_ENABLED=1"
	}
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return "", err
	}
	// Test packages share the binary: the first links it, and go build leaves it alone after that.
	path := filepath.Join(dir, filepath.Base(t.pkg))
	cmd := exec.CommandContext(ctx, "flock", path+".lock", "go", "build", flag, "-o", path)
	cmd.Dir, cmd.Env = filepath.Join(root, t.pkg), append(os.Environ(), cgo)
	if !t.race && strings.HasPrefix(t.pkg, "./cmd/") {
		// What is measured must be what ships.
		pinned, err := os.ReadFile(filepath.Join(root, "scripts", "release-go"))
		if err != nil {
			return "", err
		}
		cmd.Env = append(cmd.Env, "GOTOOLCHAIN="+cmp.Or(os.Getenv("RELEASE_GO"), strings.TrimSpace(string(pinned))))
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build %s: %w\n%s", t.pkg, err, out)
	}
	built[t] = path
	return path, nil
}
