package nodes

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"sync/atomic"

	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/tools"
)

const (
	// Cluster n has the addresses 10.n.0.0/16, and the service range starts at 10.96.
	maxClusters = 95
	maxNodes    = 16
)

var clusters atomic.Int32

// Cluster is a control plane, with a controller manager and a scheduler, that nodes can join.
// It has no CRDs and no DNS.
type Cluster struct {
	*controlplane.ControlPlane
	// Address is this process's address on the cluster's network. Nodes and pods reach it.
	Address string

	number int

	mu    sync.Mutex
	nodes []*Node
}

// Start starts a cluster with no nodes. ctx bounds only the start.
func Start(ctx context.Context) (*Cluster, error) {
	if Dir() == "" {
		return nil, errors.New("nodes.Start must run under nodes.Main")
	}
	c := &Cluster{number: int(clusters.Add(1))}
	if c.number > maxClusters {
		return nil, fmt.Errorf("a rig has addresses for %d clusters", maxClusters)
	}
	c.Address = fmt.Sprintf("10.%d.0.1", c.number)
	err := ip(ctx,
		// A fixed hardware address, or the bridge would change it as nodes come and go.
		fmt.Sprintf("link add %s address 02:00:00:00:00:%02x type bridge", c.bridge(), c.number),
		fmt.Sprintf("address add %s/24 dev %s", c.Address, c.bridge()),
		fmt.Sprintf("link set %s up", c.bridge()))
	if err != nil {
		return nil, err
	}
	config := controlplane.Config{
		Address: c.Address, NoCRDs: true, ControllerManager: true, Scheduler: true,
		// Like EKS, it dials a webhook's endpoints and not its service address.
		APIServerFlags: []string{"--enable-aggregator-routing", "--kubelet-preferred-address-types=InternalIP"},
	}
	for number := 1; number <= maxNodes; number++ {
		config.Users = append(config.Users, controlplane.User{Name: nodeUser(nodeName(number)), Groups: []string{"system:nodes"}})
	}
	if c.ControlPlane, err = controlplane.Start(ctx, config); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Cluster) bridge() string { return fmt.Sprintf("cluster%d", c.number) }

func nodeName(number int) string { return fmt.Sprintf("node-%d", number) }

func nodeUser(name string) string { return "system:node:" + name }

// Nodes returns the nodes that have been made, in order.
func (c *Cluster) Nodes() []*Node {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.nodes
}

// Command prepares a tool of test/tools, such as helm or kubectl, to run as the cluster's administrator.
func (c *Cluster) Command(ctx context.Context, tool string, args ...string) (*exec.Cmd, error) {
	path, err := tools.Find(ctx, tool)
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.Env = append(os.Environ(), "KUBECONFIG="+c.Kubeconfig, "HOME="+c.Dir)
	return cmd, nil
}

// Run runs a Command and returns its standard output. An error carries all that it printed.
func (c *Cluster) Run(ctx context.Context, tool string, args ...string) (string, error) {
	cmd, err := c.Command(ctx, tool, args...)
	if err != nil {
		return "", err
	}
	return output(cmd)
}

// Describe returns what helps after a failure: objects, warnings and the end of each node's log.
func (c *Cluster) Describe(ctx context.Context) string {
	var text strings.Builder
	for _, query := range []string{"get nodes,pods -A -o wide", "get events -A --field-selector type=Warning"} {
		out, err := c.Run(ctx, "kubectl", strings.Fields(query+" --request-timeout 20s")...)
		if err != nil {
			out = err.Error()
		}
		fmt.Fprintln(&text, out)
	}
	for _, n := range c.Nodes() {
		fmt.Fprintf(&text, "--- %s\n%s\n", n.Name, n.process.Tail(10))
	}
	return text.String()
}

// Close ends the nodes and the control plane.
func (c *Cluster) Close() error {
	var err error
	for _, n := range c.Nodes() {
		err = errors.Join(err, n.stop())
	}
	c.ControlPlane.Close()
	return errors.Join(err, ip(context.Background(), "link delete "+c.bridge()))
}
