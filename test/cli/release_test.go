package cli_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"podcreds.io/podcreds/test/tools"
)

// inCheckout runs a program in the checkout, with this process's variables and more.
func inCheckout(t *testing.T, env []string, program string, args ...string) string {
	t.Helper()
	root, err := tools.Root()
	shared.For(t).Succeed(err)
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env = root, append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %v: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// worksFrom tries the programs in a directory, alone and through kubectl.
func worksFrom(t *testing.T, dir string) {
	t.Helper()
	ns, kubectl := skippedPod(t), tools.Path(t, "kubectl")
	env := []string{"PATH=" + dir, "KUBECONFIG=" + shared.Kubeconfig}
	run(t, env, filepath.Join(dir, "podcreds"), "version").want(t, 0, "v1.2.3\n")
	run(t, env, kubectl, "podcreds", "explain", "-n", ns, "app").want(t, 1, "SkipLabel")
	run(t, env, kubectl, "podcreds", "explain", "--help").want(t, 0, "kubectl podcreds explain (POD")
	run(t, env, kubectl, "__complete", "podcreds", "explain", "-n", ns, "ap").want(t, 0, "app\n")
}

func TestInstall(t *testing.T) {
	t.Parallel()
	dir := filepath.Join(t.TempDir(), "go bin")
	for range 2 {
		inCheckout(t, []string{"GOBIN=" + dir}, "make", "install", "VERSION=v1.2.3", "RELEASE_GO=local")
	}
	worksFrom(t, dir)
}

// TestDependencies keeps the release quick to build, free of AWS code, and portable.
func TestDependencies(t *testing.T) {
	t.Parallel()
	for _, system := range []string{"linux", "darwin", "windows"} {
		for name := range strings.Lines(inCheckout(t, []string{"CGO_ENABLED=0", "GOOS=" + system}, "go", "list", "-deps", "./cmd/podcreds")) {
			for _, forbidden := range []string{
				"k8s.io/client-go/kubernetes", "github.com/aws/", "podcreds.io/podcreds/test", "podcreds.io/podcreds/agent", "podcreds.io/podcreds/webhook",
			} {
				if strings.HasPrefix(name, forbidden) {
					t.Errorf("for %s the CLI links %s", system, name)
				}
			}
		}
	}
}
