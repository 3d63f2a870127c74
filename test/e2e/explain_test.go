//go:build e2e

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/explain"
	"podcreds.io/podcreds/cli/status"
	"podcreds.io/podcreds/test/tools"
)

// TestExplain breaks one installation in turn in every way that explain must name.
func TestExplain(t *testing.T) {
	t.Parallel()
	tools.Binary(t, "./cmd/podcreds")
	c := installed(t)
	start := time.Now()
	pods := c.startExplainCases()
	for _, step := range []struct {
		name string
		run  func(*cluster)
	}{
		{"healthy", func(c *cluster) { c.explainHealthy(pods["healthy"]) }},
		{"pods", func(c *cluster) { c.explainCases(pods) }},
		{"without the live view", func(c *cluster) { c.explainFromEvents(pods) }},
		{"node role", (*cluster).explainNodeRole},
		{"no agent, then standby", (*cluster).explainAgents},
		{"webhook down", (*cluster).explainWebhookDown},
	} {
		if !t.Run(step.name, func(t *testing.T) { step.run(c.in(t)) }) {
			return
		}
	}
	measured(t, "every case of explain took %s", since(start))
}

// podcreds runs the CLI as the administrator, and checks that it shows none of AWS's secrets.
func (c *cluster) podcreds(args ...string) (output string, code int) {
	c.t.Helper()
	cmd := exec.CommandContext(c.t.Context(), tools.Binary(c.t, "./cmd/podcreds"), args...)
	cmd.Env = []string{"KUBECONFIG=" + c.Kubeconfig, "AWS_EC2_METADATA_DISABLED=true"}
	out, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*exec.ExitError](err); !ran {
		c.check(err)
	}
	for _, secret := range append(c.AWS.Secrets(), staticKey) {
		if strings.Contains(string(out), secret) {
			c.t.Fatalf("podcreds %v shows a secret", args)
		}
	}
	return string(out), cmd.ProcessState.ExitCode()
}

// awaitExplained waits until explain gives the cause, with the exit code and with each text in its output.
// Pods, the mirror and Events all settle in their own time, hence the wait.
func (c *cluster) awaitExplained(args []string, cause check.Cause, code int, texts ...string) (pod explain.Pod) {
	c.t.Helper()
	var text string
	c.await(fmt.Sprintf("explain %v to say %q", args, cause), func() (missing error) {
		text, _ = c.podcreds(append([]string{"explain"}, args...)...)
		for _, part := range texts {
			missing = errors.Join(missing, contains(text, part))
		}
		if missing != nil {
			return missing
		}
		out, got := c.podcreds(slices.Concat([]string{"explain", "-o", "json"}, args)...)
		var report explain.Report
		if err := json.Unmarshal([]byte(out), &report); err != nil || report.Cause != cause || got != code {
			return fmt.Errorf("exit code %d:\n%s", got, out)
		}
		pod = report.Pods[0]
		return nil
	})
	c.t.Log("\n" + text)
	if last := pod.Chain[len(pod.Chain)-1]; code == 1 && (last.Level != check.Problem || len(last.Fixes) == 0) {
		c.t.Errorf("the chain does not end in a problem with a fix: %+v", last)
	}
	return pod
}

// awaitStatus waits until the named check of status has the cause, or none.
func (c *cluster) awaitStatus(name string, cause check.Cause, text string) {
	c.t.Helper()
	var out string
	c.await(fmt.Sprintf("status to say %q", cause), func() error {
		data, code := c.podcreds("status", "-o", "json")
		var report status.Report
		err := json.Unmarshal([]byte(data), &report)
		found := slices.ContainsFunc(report.Checks, func(c check.Check) bool { return c.Name == name && c.Cause == cause })
		if err != nil || !found || cause != "" && code == 0 {
			return fmt.Errorf("exit code %d:\n%s", code, data)
		}
		out, _ = c.podcreds("status")
		return contains(out, text)
	})
	c.t.Log("\n" + out)
}
