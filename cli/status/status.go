// Package status says whether podcreds is healthy, and which pods rely on it.
package status

import (
	"context"
	"fmt"
	"strings"
	"time"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/internal/version"
)

// The causes that status reports.
const (
	NotInstalled        check.Cause = "NotInstalled"
	Unreadable          check.Cause = "Unreadable"
	VersionsDiffer      check.Cause = "VersionsDiffer"
	WebhookDown         check.Cause = "WebhookDown"
	NoLeader            check.Cause = "NoLeader"
	CertificateInvalid  check.Cause = "CertificateInvalid"
	CertificateExpiring check.Cause = "CertificateExpiring"
	MirrorPermission    check.Cause = "MirrorPermission"
	MirrorStale         check.Cause = "MirrorStale"
	NodesUnserved       check.Cause = "NodesUnserved"
	PodsRefused         check.Cause = "PodsRefused"
	PodsShadowed        check.Cause = "PodsShadowed"
	UnwiredPods         check.Cause = "UnwiredPods"
)

// Options shape a report.
type Options struct {
	// Namespace, if set, limits the pods that are examined.
	Namespace string
	Command   check.Target
}

// Report is the state of a cluster. Its lists are sorted.
type Report struct {
	Verdict   check.Level   `json:"verdict"`
	Cause     check.Cause   `json:"cause,omitempty"`
	Installed bool          `json:"installed"`
	Versions  Versions      `json:"versions"`
	Checks    []check.Check `json:"checks"`

	CertificateExpires time.Time `json:"certificateExpires,omitzero"`
	MirrorListedAt     time.Time `json:"mirrorListedAt,omitzero"`
	// Pods counts those that were examined.
	Pods          int        `json:"pods"`
	UnservedNodes []Node     `json:"unservedNodes"`
	Unwired       []Workload `json:"unwired"`
	// Refused has the agent's cause as its detail. RefusedEarlier holds the refusals that may no longer hold.
	Refused        []Workload `json:"refused"`
	RefusedEarlier []Workload `json:"refusedEarlier"`
	Shadowed       []Workload `json:"shadowed"`
	// Stranded lists the wired pods on nodes where no agent serves.
	Stranded   []Workload `json:"stranded"`
	Dependents []Workload `json:"dependents"`
	// LateBindingAll lists what --late-binding=all would change.
	LateBindingAll []Workload `json:"lateBindingAll"`
}

// Versions counts the servers' pods by version.
type Versions struct {
	CLI     string         `json:"cli"`
	Webhook map[string]int `json:"webhook"`
	Agent   map[string]int `json:"agent"`
}

// Node is a node where no podcreds agent serves.
type Node struct {
	Name   string `json:"name"`
	Reason string `json:"reason"`
	// WiredPods counts the pods there that would ask it.
	WiredPods int `json:"wiredPods"`
	// AWSAgent is set where AWS's agent serves instead.
	AWSAgent bool `json:"awsAgent,omitempty"`
}

// Workload is the pods of one owner that have something in common.
type Workload struct {
	Namespace string `json:"namespace"`
	// Name is as kubectl and explain take it, such as deployment/api.
	Name           string `json:"name"`
	ServiceAccount string `json:"serviceAccount"`
	// Detail is the rule that applies, a cause, or the change that late binding would make.
	Detail string `json:"detail"`
	Pods   int    `json:"pods"`
}

// Run reads the cluster. What cannot be read becomes a check of level Unknown.
func Run(ctx context.Context, client *cluster.Client, options Options) *Report {
	s := read(ctx, client, options)
	r := &Report{Installed: s.Install.Config.Value != nil || s.Install.Unregistered, Versions: Versions{CLI: version.Version}, Pods: len(s.Pods.Value)}
	s.sortPods(r)
	s.sortRefusals(r)
	add := func(name string, result check.Check) {
		result.Name = name
		r.Checks = append(r.Checks, result)
	}
	add("versions", s.versions(r))
	if !s.Install.Absent() {
		add("settings", s.settings())
		if add("webhook", s.webhook()); !s.Install.Unregistered {
			add("certificate", s.certificate(r))
		}
		add("mirror", s.mirror(r))
		add("agents", s.agentsCheck(r))
		add("unwired", s.unwired(r))
		add("refused", s.refused(r))
		add("shadowed", s.shadowed(r))
	}
	add("dependents", s.dependents(r))
	add("late binding", s.lateBinding(r))
	verdict := check.Verdict(r.Checks)
	r.Verdict, r.Cause = verdict.Level, verdict.Cause
	return r
}

func unreadable(err error) check.Check {
	reasons := strings.Split(err.Error(), "\n")
	return check.New(check.Unknown, Unreadable, reasons[0], reasons[1:]...)
}

// shortList is how many rows of a list the text shows without --all.
const shortList = 10

// Text shows the checks, and then the lists.
func (r *Report) Text(all bool) string {
	var page check.Page
	page.Checks(r.Checks)
	var nodes []string
	for _, node := range r.UnservedNodes {
		nodes = append(nodes, fmt.Sprintf("%s (%s): %s", node.Name, check.Count(node.WiredPods, "wired pod"), node.Reason))
	}
	list := func(title string, rows []string) {
		if len(rows) == 0 {
			return
		}
		page.Title(title)
		for i, row := range rows {
			if i == shortList && !all {
				page.Line(2, fmt.Sprintf("and %d more; --all lists them", len(rows)-i))
				return
			}
			page.Line(2, row)
		}
	}
	list("Nodes with no serving agent", nodes)
	list("Not wired", table(r.Unwired))
	list("Refused", table(r.Refused))
	list("Refused earlier", table(r.RefusedEarlier))
	list("Using other credentials", table(r.Shadowed))
	list("Wired, with no agent to ask", table(r.Stranded))
	list("Depending on podcreds or on AWS's agent", table(r.Dependents))
	list("What --late-binding=all would change in new pods", table(r.LateBindingAll))
	return page.String()
}

func table(workloads []Workload) []string {
	var namespaces, names int
	for _, w := range workloads {
		namespaces, names = max(namespaces, len(w.Namespace)), max(names, len(w.Name))
	}
	rows := make([]string, len(workloads))
	for i, w := range workloads {
		rows[i] = fmt.Sprintf("%-*s  %-*s  %-9s  %s", namespaces, w.Namespace, names, w.Name, check.Count(w.Pods, "pod"), w.Detail)
	}
	return rows
}
