// Package migrate plans the move from IRSA to associations. It changes nothing.
package migrate

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/cluster"
	"podcreds.io/podcreds/cli/inventory"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/wiring"
)

// Options shape a plan.
type Options struct {
	// Namespace is empty for all of them.
	Namespace string
	// Cluster and Region replace the webhook's.
	Cluster, Region string
	// Declared plans Association objects, even on EKS.
	Declared bool
	Command  check.Target
}

// Plan has a move for each service account with an IRSA role.
type Plan struct {
	// Cluster is empty if the associations are Association objects.
	Cluster string `json:"cluster,omitempty"`
	Region  string `json:"region,omitempty"`
	Moves   []Move `json:"moves"`
	// Unread says what could not be read, so that a move may have a blocker which is not named.
	Unread []string `json:"unread,omitempty"`
}

// Move is one service account's.
type Move struct {
	Account association.Account `json:"serviceAccount"`
	Role    string              `json:"role"`
	// Done is set if it already has an association that does or will replace IRSA.
	Done bool `json:"done,omitempty"`
	// Trust is the statement to add to the role's trust policy. It is nil if Role is not an ARN.
	Trust *check.Statement `json:"trust,omitempty"`
	// Blockers say what cannot move yet, and why. All of a service account's pods move together.
	Blockers []string `json:"blockers,omitempty"`
	// Then lists what follows the association, in order.
	Then []check.Fix `json:"then"`
}

type planner struct {
	*inventory.Inventory
	Options
	nodes  inventory.Nodes
	issuer string
	pods   map[association.Account][]*inventory.Pod
	// home is the cluster's AWS account, if an EKS association shows it.
	home string
}

// Run fails if it cannot tell who uses IRSA, or what kind of association to plan.
func Run(ctx context.Context, client *cluster.Client, options Options) (*Plan, error) {
	p := &planner{Options: options, pods: map[association.Account][]*inventory.Pod{}}
	p.Inventory = inventory.Read(ctx, client, options.Namespace, func(install *cluster.Install) {
		p.nodes, p.issuer = inventory.ReadNodes(ctx, client, install), client.Issuer(ctx)
	})
	if err := errors.Join(p.Pods.Err, p.FactsErr); err != nil {
		return nil, err
	}
	leader := p.Install.Leader.Value
	switch {
	case p.Declared:
		p.Cluster = ""
	case leader != nil:
		p.Cluster = cmp.Or(p.Cluster, leader.ClusterName)
	case p.Cluster == "":
		return nil, errors.New("no webhook tells the EKS cluster's name: give --cluster-name, or -o yaml for Association objects")
	}
	for _, pod := range p.Pods.Value {
		p.pods[pod.Account()] = append(p.pods[pod.Account()], pod)
	}
	for _, mirrored := range p.Associations.Mirrored {
		if role, ok := check.ParseRole(mirrored.Spec.RoleARN); ok && mirrored.Spec.Origin == association.EKS {
			p.home = role.AccountID
		}
	}

	plan := &Plan{Cluster: p.Cluster, Region: cmp.Or(p.Region, p.Install.Settings.Region), Moves: []Move{}}
	if p.nodes.Err != nil {
		plan.Unread = append(plan.Unread, "whether each node has an agent: "+p.nodes.Err.Error())
	}
	if p.Cluster == "" && p.issuer == "" {
		plan.Unread = append(plan.Unread, "the cluster's token issuer: fill in ISSUER")
	}
	for _, account := range p.AllAccounts() {
		if role := p.IRSARole(account); role != "" {
			plan.Moves = append(plan.Moves, p.move(account, role))
		}
	}
	return plan, nil
}

func (p *planner) move(account association.Account, arn string) Move {
	set := p.Set(account)
	m := Move{Account: account, Role: arn, Done: set.Sources().EKS || set.Sources().Declared && p.Cluster == "", Then: p.then(account)}
	role, ok := check.ParseRole(arn)
	switch {
	case !ok:
		m.Blockers = append(m.Blockers, "its IRSA role is not the ARN of a role")
	case p.Cluster == "":
		m.Trust = new(check.TrustWebIdentity(arn, p.issuer, p.Install.Settings.AgentToken.Audience, account))
	default:
		// IRSA's trust names one service account of one cluster. Without these conditions, any association could use the role.
		m.Trust = new(check.TrustEKS())
		m.Trust.Condition = map[string]map[string]string{"StringEquals": {
			"aws:RequestTag/eks-cluster-name":           p.Cluster,
			"aws:RequestTag/kubernetes-namespace":       account.Namespace,
			"aws:RequestTag/kubernetes-service-account": account.Name,
		}}
		if p.home != "" && role.AccountID != p.home {
			m.Blockers = append(m.Blockers, "its role is in another AWS account than the cluster, so it needs a target role, or an Association (-o yaml)")
		}
	}
	if m.Trust != nil {
		sum := sha256.Sum256([]byte(cmp.Or(p.Cluster, p.issuer) + " " + account.String()))
		m.Trust.Sid = fmt.Sprintf("podcreds%x", sum[:4])
	}
	if current := set.InEffect(); m.Done && current.Role() != "" && !association.SameRole(current.Role(), arn) {
		m.Blockers = append(m.Blockers, "its association gives another role, "+current.Role())
	}
	blocked := map[string]bool{}
	for _, pod := range p.pods[account] {
		if why := p.blocker(pod, arn); why != "" {
			blocked[pod.Workload+" "+why] = true
		}
	}
	m.Blockers = append(m.Blockers, slices.Sorted(maps.Keys(blocked))...)
	return m
}

// blocker says why a pod's replacement would lose or miss the role, or is empty.
func (p *planner) blocker(pod *inventory.Pod, role string) string {
	node := p.nodes.ByName[pod.Node]
	switch {
	case pod.Agentless() && p.Cluster == "" && !pod.Skipped():
		// An Association with only a role needs no agent.
	case pod.Fargate || node != nil && node.ComputeType == cluster.Fargate:
		return "runs on Fargate, where only an Association (-o yaml) works"
	case pod.Windows || node != nil && node.ComputeType == cluster.Windows:
		return "runs on Windows, where only an Association (-o yaml) works, and only if the pod's manifest names its OS"
	case node != nil && p.nodes.Err == nil && !node.Served():
		return "runs on node " + node.Name + ", where no agent serves"
	case pod.Skipped():
		return "has the label " + wiring.SkipLabel + ", so no webhook wires it"
	case p.Cluster == "" && !p.Install.Reviews(p.Namespaces[pod.Namespace]):
		return "is in a namespace that the webhook's selector leaves out"
	}
	for _, c := range inventory.Containers(&p.Install.Settings, pod.Pod) {
		if c.WebIdentity && (c.Skipped || c.IRSARole != "" && c.IRSARole != role) {
			return "has IRSA variables in container " + c.Container + " that its service account does not explain, and SDKs prefer those"
		}
	}
	return ""
}

// then restarts the workloads. An EKS association outranks IRSA, so that can stay as a way back until the end. An Association does not.
func (p *planner) then(account association.Account) []check.Fix {
	kubectl := func(words ...string) check.Command {
		return p.Command.Kubectl(append([]string{"-n", account.Namespace}, words...)...)
	}
	removal := check.Fix{Text: "Remove the IRSA role:", Command: kubectl("annotate", "serviceaccount", account.Name, p.Install.Settings.AnnotationPrefix+"/role-arn-")}
	if p.Facts(account).Account.Role == "" {
		removal = check.Fix{Text: "Remove its entry from the ConfigMap " + wiring.RoleMapName + "."}
	}
	workloads := map[string]bool{}
	for _, pod := range p.pods[account] {
		workloads[pod.Workload] = true
	}
	var restarts []check.Fix
	for _, workload := range slices.Sorted(maps.Keys(workloads)) {
		restart := check.Fix{Text: "Recreate the pods of " + workload + "."}
		if cluster.Restartable(workload) {
			restart = check.Fix{Text: "Restart:", Command: kubectl("rollout", "restart", workload)}
		}
		restarts = append(restarts, restart)
	}
	verify := check.Fix{Text: "Check:", Command: p.Command.Podcreds("-n", account.Namespace, "explain", "sa/"+account.Name, "--wait", "2m")}
	if p.Cluster == "" {
		return slices.Concat([]check.Fix{removal}, restarts, []check.Fix{verify})
	}
	return append(restarts, verify, removal)
}
