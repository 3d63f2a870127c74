package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
)

type verdict string

const (
	passed verdict = "ok"
	failed verdict = "FAILED"
	notRun verdict = "not run"
)

type result struct {
	verdict      verdict
	name, detail string
}

// check runs a step and records its result.
func (r *run) check(ctx context.Context, name string, step func(context.Context) (string, error)) (ok bool) {
	fmt.Fprintln(os.Stderr, "...", name)
	detail, err := step(ctx)
	switch {
	case err == nil:
		r.results = append(r.results, result{passed, name, detail})
	case ctx.Err() != nil:
		r.results = append(r.results, result{notRun, name, "interrupted"})
	default:
		r.results = append(r.results, result{failed, name, err.Error()})
	}
	return err == nil
}

func (r *run) failed() bool {
	return slices.ContainsFunc(r.results, func(each result) bool { return each.verdict != passed })
}

func (r *run) report() string {
	text := fmt.Appendf(nil, "\npodcreds %s, Kubernetes %s, %s\n\n", cmp.Or(r.wired, "of unknown version"), r.kubernetes, r.clusterARN.Region)
	for _, each := range r.results {
		line := fmt.Sprintf("%-8s %-25s %s", each.verdict, each.name, r.redact(strings.Join(strings.Fields(each.detail), " ")))
		text = append(append(text, strings.TrimSpace(line)...), '\n')
	}
	return string(text)
}

// redact removes what names an AWS account, a person or a cluster.
func (r *run) redact(text string) string {
	for _, rule := range []struct{ pattern, replacement string }{
		{`arn:[^\s",]+`, "<arn>"},
		{`https?://[^\s"]+|[\w.-]+\.eks\.amazonaws\.com[\w./]*[A-Z0-9]{16,}\S*|(?i)[0-9a-f]{32}\.\S+`, "<address>"},
		{`\b\d{12}\b`, "<account>"},
		{`\b` + regexp.QuoteMeta(r.cluster) + `\b`, "<cluster>"},
	} {
		text = regexp.MustCompile(rule.pattern).ReplaceAllString(text, rule.replacement)
	}
	return text
}
