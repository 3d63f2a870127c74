//go:build e2e

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"podcreds.io/podcreds/test/deploy"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// playground is the real program, running.
type playground struct {
	*process.Process
	// envFile is what a user sources.
	envFile string
}

// start fails the test unless the playground ends well, and leaves no file or process.
func start(t *testing.T, kubelets bool) playground {
	t.Helper()
	// A short path, since it holds Unix sockets.
	temp, err := os.MkdirTemp("", "play-")
	if err != nil {
		t.Fatal(err)
	}
	p := playground{Process: &process.Process{
		Argv: []string{tools.Binary(t, "./test/playground"), fmt.Sprint("--kubelets=", kubelets)},
		Env:  append(os.Environ(), "TMPDIR="+temp), LogFile: filepath.Join(t.TempDir(), "log"),
	}}
	t.Cleanup(func() {
		if err := p.Stop(); err != nil {
			t.Errorf("%v\n%s", err, p.Tail(20))
		}
		if err := os.Remove(temp); err != nil {
			t.Errorf("files are left: %v", err)
		}
		wait.For(t, "its processes to end", func() error {
			environments, _ := filepath.Glob("/proc/[0-9]*/environ") // the pattern is valid
			for _, name := range environments {
				variables, _ := os.ReadFile(name) // it may just have ended
				if command, _ := os.ReadFile(filepath.Join(filepath.Dir(name), "cmdline")); strings.Contains(string(variables)+string(command), temp) {
					return fmt.Errorf("%q is left", command)
				}
			}
			return nil
		})
	})
	if err := p.Start(); err != nil {
		t.Fatal(err)
	}
	// It may compile first, so only the test's own timeout bounds this.
	for !strings.Contains(p.Logs(), "Ctrl-C removes everything") {
		if !p.Running() || wait.Sleep(t.Context(), 100*time.Millisecond) != nil {
			t.Fatal(p.Logs())
		}
	}
	p.envFile = regexp.MustCompile(`source (\S+)`).FindStringSubmatch(p.Logs())[1]
	return p
}

// shell prepares a script for a terminal whose user has AWS settings of their own.
func (p playground) shell(t *testing.T, script string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "bash", "-c", "source "+p.envFile+"\n"+script)
	cmd.Dir, cmd.Env = t.TempDir(), []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "AWS_PROFILE=production", "AWS_EC2_METADATA_DISABLED=true"}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

// run fails the test if the script does.
func (p playground) run(t *testing.T, script string) string {
	t.Helper()
	out, err := p.shell(t, script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s\n%v\n%s", script, err, out)
	}
	return string(out)
}

// expect looks for each text, in which "..." stands for anything within a line.
func expect(t *testing.T, output string, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if !regexp.MustCompile(strings.NewReplacer(` \.\.\. `, ".*", `\.\.\.`, ".*").Replace(regexp.QuoteMeta(text))).MatchString(output) {
			t.Errorf("no %q in:\n%s", text, output)
		}
	}
}

// follow runs a text's sh blocks in one shell. A text block is what the one before it prints.
func (p playground) follow(t *testing.T, page string) {
	const divider = "=== block ==="
	script, outputs, blocks := "set -euo pipefail\n", map[int]string{}, 0
	for _, block := range regexp.MustCompile("(?ms)^```(sh|text)\n(.*?)^```").FindAllStringSubmatch(page, -1) {
		if block[1] == "text" {
			outputs[blocks-1] = strings.TrimSpace(block[2])
		} else {
			script, blocks = script+block[2]+"echo '"+divider+"'\n", blocks+1
		}
	}
	if len(outputs) == 0 {
		t.Fatal("the page shows no output")
	}
	printed := strings.Split(p.run(t, script), divider)
	for i, want := range outputs {
		expect(t, printed[i], want)
	}
}

// tryTheWebhooksRole gives the role in docs/install.md to another service account, whose pods make the webhook's calls.
func (p playground) tryTheWebhooksRole(t *testing.T) {
	_, section, _ := strings.Cut(string(deploy.Read(t, "docs/install.md")), "## Give the webhook its role")
	section, _, _ = strings.Cut(section, "\n## ")
	p.follow(t, strings.NewReplacer("CLUSTER=prod", "CLUSTER=test", "podcreds-webhook", "default").Replace(section))
	expect(t, p.run(t, `eks() { playground run kube-system/default aws eks "$@" --cluster-name test --output text; }
		id=$(eks list-pod-identity-associations --namespace kube-system --service-account default --query 'associations[0].associationId')
		eks describe-pod-identity-association --association-id "$id"`), "role/podcreds-test")
}

func TestTheFirstHour(t *testing.T) {
	t.Parallel()
	for name, kubelets := range map[string]bool{"processes": false, "kubelets": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t, kubelets)
			t.Run("five things to try", func(t *testing.T) {
				things := regexp.MustCompile(`(?m)(^ {5}.*\n)+`).FindAllString(p.Logs(), -1)
				if len(things) != 5 {
					t.Fatal(p.Logs())
				}
				for i, want := range []string{"assumed-role/reader/", "assumed-role/writer/", "default/lost has no association", "Error when retrieving credentials", "EKS association"} {
					out, _ := p.shell(t, things[i]).CombinedOutput() // two of them fail by design
					expect(t, string(out), want)
				}
			})
			p.run(t, "playground lag 0")
			for _, page := range []string{"docs/first-workload.md", "docs/from-irsa.md"} {
				t.Run(filepath.Base(page), func(t *testing.T) { p.follow(t, string(deploy.Read(t, page))) })
			}
			t.Run("the webhook's role", p.tryTheWebhooksRole)
		})
	}
}
