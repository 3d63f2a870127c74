// Package list says which workloads get which role, and how.
package list

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/cli/inventory"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/wiring"
)

// Via is how a container gets credentials: an association's origin, IRSA, or one of these.
type Via string

const (
	// Keys are set in the container's own variables.
	Keys Via = "Keys"
	// OwnEndpoint is a credential endpoint that is not the agent.
	OwnEndpoint Via = "OwnEndpoint"
	// NodeRole is what is left to an SDK that is told nothing, if it can reach instance metadata.
	NodeRole Via = "NodeRole"
	// None is no way at all.
	None Via = "None"
	// Unknown is a wired container whose association may not be in the mirror.
	Unknown Via = "Unknown"
)

// Options shape a list.
type Options struct {
	// Namespace is empty for all of them.
	Namespace string
	// Role, if set, is the ARN or the name of the only role to show.
	Role string
}

// Report is sorted by namespace and service account.
type Report struct {
	Rows []Row `json:"rows"`
	// Unread says why rows may be missing or wrong.
	Unread []string `json:"unread,omitempty"`
}

// Row is the pods of one service account that get credentials in one way. A pod whose containers differ is in several.
type Row struct {
	Namespace      string `json:"namespace"`
	ServiceAccount string `json:"serviceAccount"`
	Grant
	Pods      int      `json:"pods"`
	Workloads []string `json:"workloads"`
}

// Grant is a way to get credentials.
type Grant struct {
	Via  Via    `json:"via"`
	Role string `json:"role,omitempty"`
	// Through is the first role of a chain.
	Through string `json:"through,omitempty"`
	// Source is the EKS association's id, or the object behind another.
	Source string `json:"source,omitempty"`
}

func grantOf(a *association.Association) Grant {
	g := Grant{Via: Via(a.Origin), Role: a.Role(), Source: cmp.Or(a.ID, a.Source)}
	if a.Spec.TargetRoleARN != "" {
		g.Through = a.Spec.RoleARN
	}
	return g
}

type rowKey struct {
	account association.Account
	grant   Grant
}

// Run fails only if the pods cannot be read.
func Run(ctx context.Context, client *cluster.Client, options Options) (*Report, error) {
	v := inventory.Read(ctx, client, options.Namespace, nil)
	if v.Pods.Err != nil {
		return nil, v.Pods.Err
	}
	rows := map[rowKey]*Row{}
	row := func(account association.Account, grant Grant) *Row {
		key := rowKey{account, grant}
		if rows[key] == nil {
			rows[key] = &Row{Namespace: account.Namespace, ServiceAccount: account.Name, Grant: grant, Workloads: []string{}}
		}
		return rows[key]
	}
	for _, account := range v.AllAccounts() {
		set := v.Set(account)
		for _, a := range []*association.Association{&set.Mirrored, &set.Declared} {
			if a.Exists() {
				row(account, grantOf(a))
			}
		}
		if role := v.IRSARole(account); role != "" {
			row(account, Grant{Via: Via(association.IRSA), Role: role})
		}
	}
	for _, pod := range v.Pods.Value {
		for _, grant := range grants(v, pod) {
			r := row(pod.Account(), grant)
			r.Pods, r.Workloads = r.Pods+1, append(r.Workloads, pod.Workload)
		}
	}

	report := &Report{Rows: []Row{}, Unread: unread(v)}
	for r := range maps.Values(rows) {
		if options.Role == "" || isRole(r.Role, options.Role) || isRole(r.Through, options.Role) {
			slices.Sort(r.Workloads)
			r.Workloads = slices.Compact(r.Workloads)
			report.Rows = append(report.Rows, *r)
		}
	}
	slices.SortFunc(report.Rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.ServiceAccount, b.ServiceAccount), cmp.Compare(a.Via, b.Via), cmp.Compare(a.Role, b.Role))
	})
	return report, nil
}

func unread(v *inventory.Inventory) []string {
	err := errors.Join(v.FactsErr, v.Install.Leader.Err)
	if !v.Install.KnowsEKS() {
		err = errors.Join(err, errors.New("the mirror is not known to be current, so EKS associations may be missing: see podcreds status"))
	}
	if err == nil {
		return nil
	}
	return strings.Split(err.Error(), "\n")
}

// grants returns each way in which one of a pod's containers gets credentials, in the order in which SDKs try them.
func grants(v *inventory.Inventory, pod *inventory.Pod) (found []Grant) {
	set := v.SetOf(pod)
	for _, c := range inventory.Containers(&v.Install.Settings, pod.Pod) {
		var g Grant
		switch {
		case len(inventory.Keys(c)) > 0:
			g.Via = Keys
		case c.WebIdentity && pod.Agentless() && pod.Stamp().Rule == wiring.RuleDeclared:
			// The pod keeps the role that it was admitted with.
			g = Grant{Via: Via(association.Declared), Role: c.IRSARole, Source: set.Declared.Source}
		case c.WebIdentity:
			g = Grant{Via: Via(association.IRSA), Role: c.IRSARole}
		case c.Relayed && pod.Fargate && set.Declared.Exists():
			g = grantOf(&set.Declared)
		case c.Wired && pod.Agentless():
			g.Via = None
		case c.Wired && set.Any():
			g = grantOf(set.InEffect())
		case c.Wired && (v.FactsErr != nil || !v.Install.KnowsEKS()):
			g.Via = Unknown
		case !c.Wired && c.URI != "":
			g.Via = OwnEndpoint
		case c.Wired, pod.Fargate, metadataIsOff(pod.Pod, c.Container):
			g.Via = None
		default:
			g.Via = NodeRole
		}
		if !slices.Contains(found, g) {
			found = append(found, g)
		}
	}
	return found
}

func metadataIsOff(pod *wiring.Pod, container string) bool {
	return slices.ContainsFunc(slices.Concat(pod.InitContainers, pod.Containers), func(c wiring.Container) bool {
		variable, _ := c.Lookup(wiring.EnvMetadataDisabled)
		return c.Name == container && strings.EqualFold(variable.Value, "true")
	})
}

// isRole takes an ARN or a bare name.
func isRole(arn, wanted string) bool {
	if role, ok := check.ParseRole(arn); ok && !strings.HasPrefix(wanted, "arn:") {
		return strings.EqualFold(role.Name, wanted)
	}
	return arn != "" && association.SameRole(arn, wanted)
}

// shortList is how many workloads of a row the narrow table names.
const shortList = 3

// Text returns the table. A wide one names every workload, and adds the rest of each grant.
func (r *Report) Text(wide bool) string {
	lines := [][]string{{"NAMESPACE", "SERVICE ACCOUNT", "VIA", "ROLE", "PODS", "WORKLOADS", "THROUGH", "SOURCE"}}
	for _, row := range r.Rows {
		workloads := row.Workloads
		if more := len(workloads) - shortList; more > 0 && !wide {
			workloads = append(workloads[:shortList:shortList], "+"+strconv.Itoa(more))
		}
		lines = append(lines, []string{
			row.Namespace, row.ServiceAccount, string(row.Via), row.Role, strconv.Itoa(row.Pods), strings.Join(workloads, ","), row.Through, row.Source,
		})
	}
	for i := range lines {
		if !wide {
			lines[i] = lines[i][:6]
		}
	}
	var page check.Page
	if page.Table(lines); len(r.Unread) > 0 {
		page.Title("Not checked")
	}
	for _, reason := range r.Unread {
		page.Line(2, "- "+reason)
	}
	return page.String()
}
