//go:build e2e

package main

import (
	"bufio"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"podcreds.io/podcreds/test/tools"
)

const provider = "--open-id-connect-provider-arn arn:aws:iam::111122223333:oidc-provider/oidc.podcreds.invalid/id/TEST"

// inventory lists all that a conformance run may create or change.
const inventory = `set -e
	kubectl get namespaces --output name
	aws iam list-roles --query 'Roles[].RoleName'
	aws iam get-open-id-connect-provider ` + provider + ` --query 'sort(ClientIDList)' || true
	aws eks list-pod-identity-associations --cluster-name test --query 'associations[].namespace'`

func conformance(t *testing.T, flags string) string {
	return "exec " + tools.Binary(t, "./test/conformance") + " --cluster test " + flags
}

func TestConformance(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		aws, flags string
		want       []string
	}{
		"a slow AWS passes": {"playground lag 3s; aws iam remove-client-id-from-open-id-connect-provider --client-id pods.eks.amazonaws.com " + provider, "", []string{
			"ok       Create, new role ... (call 1) ... (until then: ResourceNotFoundException)", "ok       Update, again ... (until then: first)",
			"ok       Deletion", "ok       Back-fill", "ok       Declared association",
		}},
		"updates are lost": {"playground lag 1h update", "--patience=30s", []string{
			`FAILED   Update, new role ... gives "first", not "second"`, `FAILED   Role change ... gave "first", not "second"`,
		}},
		"deletions are lost": {"playground lag 1h delete; aws iam delete-open-id-connect-provider " + provider, "--patience=30s", []string{
			"FAILED   Delete ", `FAILED   Deletion ... not "refused"`,
		}},
		"creations are lost and STS is down": {"playground lag 1h create list auth; playground outage sts", "--patience=15s", []string{
			"FAILED   Create, new role", "FAILED   Race ... no credential variables", "not run  Role change", "FAILED   Back-fill",
			"FAILED   STS, the audience", "FAILED   Declared association",
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := start(t, false)
			p.run(t, "set -e; "+c.aws)
			before := p.run(t, inventory)
			report, err := p.shell(t, conformance(t, "--yes "+c.flags)).Output()
			if wantFailure := c.flags != ""; (err != nil) != wantFailure {
				t.Errorf("it ended with %v:\n%s", err, report)
			}
			expect(t, string(report), append(c.want, "ok       Clean-up")...)
			if strings.Contains(string(report), "111122223333") {
				t.Errorf("the report names the account:\n%s", report)
			}
			if after := p.run(t, inventory); after != before {
				t.Errorf("before:\n%s\nafter:\n%s", before, after)
			}
		})
	}
}

// tags prints each thing that a conformance run has created, with the value of its tag.
const tags = `set -e
	run=$(kubectl get namespaces --selector podcreds.io/conformance --output jsonpath='{.items[0].metadata.name}')
	kubectl get pods,serviceaccounts --namespace "$run" --field-selector metadata.name!=default \
		--no-headers --output 'custom-columns=:.kind,:.metadata.labels.podcreds\.io/conformance'
	tag="Tags[?Key=='podcreds.io/conformance'].Value"
	for role in first second; do
		echo Role "$(aws iam get-role --role-name "$run-$role" --query "Role.$tag" --output text)"
	done
	echo Provider "$(aws iam get-open-id-connect-provider ` + provider + ` --query "$tag" --output text)"
	for id in $(aws eks list-pod-identity-associations --cluster-name test --namespace "$run" --query 'associations[].associationId' --output text); do
		echo Association "$(aws eks describe-pod-identity-association --cluster-name test --association-id "$id" \
			--query 'association.tags."podcreds.io/conformance"' --output text)"
	done`

func (p playground) expectTags(t *testing.T) {
	t.Helper()
	things := p.run(t, tags)
	for _, kind := range []string{"Pod", "ServiceAccount", "Role", "Provider", "Association"} {
		expect(t, things, kind+" ... podcreds-conformance-")
	}
	for thing := range strings.Lines(things) {
		expect(t, thing, " podcreds-conformance-")
	}
}

func TestConformanceTagsAllAndLeavesNothingWhenStopped(t *testing.T) {
	t.Parallel()
	p := start(t, false)
	p.run(t, "aws iam delete-open-id-connect-provider "+provider)
	before := p.run(t, inventory)
	out, err := p.shell(t, conformance(t, "<<<no")).CombinedOutput()
	if expect(t, string(out), "the IAM roles podcreds-conformance-", "nothing was created"); err == nil {
		t.Error("a refusal counts as success")
	}

	cmd := p.shell(t, conformance(t, "<<<yes"))
	progress, err := cmd.StderrPipe()
	if err != nil || cmd.Start() != nil {
		t.Fatal("cannot start it", err)
	}
	lines := bufio.NewScanner(progress)
	for lines.Scan() && lines.Text() != "... Role change" {
		t.Log(lines.Text())
	}
	signal := func(s os.Signal) {
		if err := cmd.Process.Signal(s); err != nil {
			t.Fatal(err)
		}
	}
	// It stands still, so that it removes nothing while the tags are read.
	signal(syscall.SIGSTOP)
	p.expectTags(t)
	signal(os.Interrupt)
	signal(syscall.SIGCONT)
	rest, _ := io.ReadAll(progress) // a short text fails below
	if expect(t, string(rest), "interrupted"); cmd.Wait() == nil {
		t.Error("an interrupted run counts as success")
	}
	if after := p.run(t, inventory); after != before {
		t.Errorf("before:\n%s\nafter:\n%s", before, after)
	}
}
