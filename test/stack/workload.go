package stack

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/tools"
)

// Whoami is the program that CallerIdentity builds and runs.
const Whoami = "./test/stack/whoami"

// Workload is the first container of an admitted pod, as a program inside it
// would find it: its variables, and the token files that they name.
type Workload struct {
	Pod *corev1.Pod
	// Env is the container's, with paths moved under a directory of its own. It
	// also aims the SDKs at the emulator, and turns instance metadata off.
	Env []string

	stack  *Stack
	tokens map[string]*corev1.ServiceAccountTokenProjection // by file
}

// NewWorkload projects the tokens that the pod's variables name.
func (s *Stack) NewWorkload(ctx context.Context, pod *corev1.Pod) (*Workload, error) {
	root, err := s.mkdir("pod")
	if err != nil {
		return nil, err
	}
	w := &Workload{Pod: pod, stack: s, tokens: map[string]*corev1.ServiceAccountTokenProjection{}}
	w.Env = append(s.AWSEnv(), "PATH="+os.Getenv("PATH"), "HOME="+root)
	mounted := mountedTokens(pod)
	for _, v := range pod.Spec.Containers[0].Env {
		if v.Name == "AWS_CONTAINER_CREDENTIALS_FULL_URI" && !onLoopback(v.Value) {
			return nil, fmt.Errorf("pod %s would call %s, which is not on loopback", pod.Name, v.Value)
		}
		if token, ok := mounted[v.Value]; ok {
			v.Value = filepath.Join(root, v.Value)
			w.tokens[v.Value] = token
		}
		w.Env = append(w.Env, v.Name+"="+v.Value)
	}
	return w, w.RotateTokens(ctx)
}

func onLoopback(uri string) bool {
	parsed, err := url.Parse(uri)
	return err == nil && net.ParseIP(parsed.Hostname()).IsLoopback()
}

// mountedTokens returns the projected tokens of the first container, by their path in it.
func mountedTokens(pod *corev1.Pod) map[string]*corev1.ServiceAccountTokenProjection {
	tokens := map[string]*corev1.ServiceAccountTokenProjection{}
	for _, mount := range pod.Spec.Containers[0].VolumeMounts {
		for _, volume := range pod.Spec.Volumes {
			if volume.Name != mount.Name || volume.Projected == nil {
				continue
			}
			for _, source := range volume.Projected.Sources {
				if token := source.ServiceAccountToken; token != nil {
					tokens[filepath.Join(mount.MountPath, token.Path)] = token
				}
			}
		}
	}
	return tokens
}

// RotateTokens replaces each token file with a new token, atomically, as the kubelet does.
func (w *Workload) RotateTokens(ctx context.Context) error {
	for file, projection := range w.tokens {
		token, err := w.stack.ProjectToken(ctx, w.Pod, projection.Audience, time.Duration(*projection.ExpirationSeconds)*time.Second)
		if err != nil {
			return err
		}
		err = errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file+".new", []byte(token), 0o600), os.Rename(file+".new", file))
		if err != nil {
			return err
		}
	}
	return nil
}

// Getenv returns a variable of Env, or "".
func (w *Workload) Getenv(name string) string {
	var value string
	for _, entry := range w.Env {
		if v, ok := strings.CutPrefix(entry, name+"="); ok {
			value = v
		}
	}
	return value
}

// Command returns a command that runs as if in the container.
func (w *Workload) Command(ctx context.Context, name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = w.Env
	return cmd
}

// Run runs Command and returns its output. An error carries what it wrote to stderr.
func (w *Workload) Run(ctx context.Context, name string, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := w.Command(ctx, name, args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s (%w)", bytes.TrimSpace(stderr.Bytes()), err)
	}
	return string(bytes.TrimSpace(out)), nil
}

// Identity is the ARN that GetCallerIdentity returns.
type Identity string

// Role returns the name of the assumed role.
func (i Identity) Role() string {
	_, rest, _ := strings.Cut(string(i), ":assumed-role/")
	role, _, _ := strings.Cut(rest, "/")
	return role
}

// CallerIdentity calls GetCallerIdentity from a new process, with the default credential chain of the Go SDK.
func (w *Workload) CallerIdentity(ctx context.Context) (Identity, error) {
	whoami, err := tools.BuildStatic(ctx, Whoami)
	if err != nil {
		return "", err
	}
	arn, err := w.Run(ctx, whoami)
	return Identity(arn), err
}
