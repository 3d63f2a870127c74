package nodes

import (
	"context"
	_ "embed" // for node.sh
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// CNIDir is a directory on each node. Copying its network.conflist into its net.d makes the node Ready.
const CNIDir = "/var/lib/cni"

//go:embed node.sh
var nodeScript string

// NodeConfig describes a node. The zero value has no CNI and no kube-proxy, so it stays NotReady.
type NodeConfig struct {
	CNI, KubeProxy bool
	// NoIPv6 turns IPv6 off in the node's kernel settings. Otherwise pods get both families.
	NoIPv6 bool
	Labels map[string]string
	Taints []corev1.Taint
}

// Node is a machine of a cluster. Its /run, /var/lib and /var/log are its own, and the rest is this machine's.
type Node struct {
	// Name is node-1 for a cluster's first node, and so on.
	Name    string
	Address string

	cluster *Cluster
	number  int
	process *process.Process
}

// NewNode boots a node up to, but without, its kubelet. See Join.
func (c *Cluster) NewNode(ctx context.Context, config NodeConfig) (*Node, error) {
	c.mu.Lock()
	n := &Node{cluster: c, number: len(c.nodes) + 1}
	n.Name, n.Address = nodeName(n.number), fmt.Sprintf("10.%d.0.%d", c.number, 10+n.number)
	n.process = &process.Process{LogFile: n.path("node.log"), Argv: []string{
		"unshare", "--net", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc", "--wd", n.path(""), "bash", "-c", nodeScript,
	}}
	c.nodes = append(c.nodes, n)
	c.mu.Unlock()
	if n.number > maxNodes {
		return nil, fmt.Errorf("a cluster takes %d nodes", maxNodes)
	}
	if err := n.boot(ctx, config); err != nil {
		return nil, fmt.Errorf("%s: %w", n.Name, err)
	}
	return n, nil
}

func (n *Node) boot(ctx context.Context, config NodeConfig) (err error) {
	if n.process.Env, err = n.environment(ctx, config); err != nil {
		return err
	}
	if err := errors.Join(os.Mkdir(n.path(""), 0o750), n.writeConfig(config), createCgroup(n.cgroup())); err != nil {
		return err
	}
	if err := n.process.Start(); err != nil {
		return err
	}
	if err := n.awaitFile(ctx, "unshared"); err != nil {
		return err
	}
	link := fmt.Sprintf("c%dn%d", n.cluster.number, n.number)
	err = ip(ctx,
		fmt.Sprintf("link add %s type veth peer name eth0 netns %d", link, n.process.PID()),
		fmt.Sprintf("link set %s master %s up", link, n.cluster.bridge()),
		fmt.Sprintf("route add %s via %s", n.podRange(), n.Address))
	if err != nil {
		return err
	}
	if config.CNI {
		if _, err := n.Run(ctx, "cp", CNIDir+"/network.conflist", CNIDir+"/net.d"); err != nil {
			return err
		}
	}
	return n.awaitFile(ctx, "prepared")
}

func (n *Node) environment(ctx context.Context, config NodeConfig) ([]string, error) {
	kubelet, err := tools.Find(ctx, "kubelet")
	if err != nil {
		return nil, err
	}
	var kubeProxy string
	if config.KubeProxy {
		if kubeProxy, err = tools.Find(ctx, "kube-proxy"); err != nil {
			return nil, err
		}
	}
	noIPv6 := "0"
	if config.NoIPv6 {
		noIPv6 = "1"
	}
	images, err := filepath.Glob(filepath.Join(Dir(), "*"+imageSuffix))
	return []string{
		"NODE=" + n.Name, "ADDRESS=" + n.Address, "GATEWAY=" + n.cluster.Address, "NO_IPV6=" + noIPv6,
		"IMAGES=" + strings.Join(images, " "), "LABELS=" + labels.Set(config.Labels).String(),
		"KUBELET=" + kubelet, "KUBE_PROXY=" + kubeProxy, "ADMIN_KUBECONFIG=" + n.cluster.Kubeconfig,
	}, err
}

func (n *Node) path(name string) string { return filepath.Join(n.cluster.Dir, n.Name, name) }

func (n *Node) podRange() string { return fmt.Sprintf("10.%d.%d.0/24", n.cluster.number, n.number) }

func (n *Node) cgroup() string {
	return fmt.Sprintf("%s-%d-%d", filepath.Base(Dir()), n.cluster.number, n.number)
}

func (n *Node) awaitFile(ctx context.Context, name string) error {
	return n.process.Await(ctx, func() error {
		_, err := os.Stat(n.path(name))
		return err
	})
}

// Join starts the kubelet, and waits until the node has registered.
func (n *Node) Join(ctx context.Context) error {
	if err := os.WriteFile(n.path("join"), nil, 0o600); err != nil {
		return err
	}
	return n.process.Await(ctx, func() error {
		_, err := n.cluster.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
		return err
	})
}

// RestartKubelet has the kubelet start again. The pods keep running, and get new tokens.
func (n *Node) RestartKubelet() error { return os.WriteFile(n.path("restart"), []byte("\n"), 0o600) }

// Ready returns why the node is not Ready, or nil.
func (n *Node) Ready(ctx context.Context) error {
	node, err := n.cluster.Client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	for _, condition := range node.Status.Conditions {
		if condition.Type != corev1.NodeReady {
			continue
		}
		if condition.Status == corev1.ConditionTrue {
			return nil
		}
		return fmt.Errorf("%s: %s", n.Name, condition.Message)
	}
	return fmt.Errorf("%s has not reported yet", n.Name)
}

// Run runs one of this machine's programs, such as iptables, with the node's network and files.
func (n *Node) Run(ctx context.Context, argv ...string) (string, error) {
	enter := []string{"--target", strconv.Itoa(n.process.PID()), "--net", "--mount", "--uts"}
	return output(exec.CommandContext(ctx, "nsenter", append(enter, argv...)...))
}

// Listen opens a TCP port on the node, as a program that runs there would.
func (n *Node) Listen(ctx context.Context, address string) (listener net.Listener, err error) {
	err = n.inNetwork(func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, "tcp", address)
		return err
	})
	return listener, err
}

// Dial connects from the node to a numeric address.
func (n *Node) Dial(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = n.inNetwork(func() (err error) {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// inNetwork runs open on a thread that is in the node's network namespace. Its sockets stay there.
func (n *Node) inNetwork(open func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := os.Open("/proc/thread-self/ns/net")
		if err != nil {
			done <- err
			return
		}
		defer home.Close()
		node, err := os.Open(fmt.Sprintf("/proc/%d/ns/net", n.process.PID()))
		if err != nil {
			done <- err
			return
		}
		defer node.Close()
		if err = unix.Setns(int(node.Fd()), unix.CLONE_NEWNET); err == nil {
			err = open()
		}
		// A thread that cannot return stays locked, and so ends with this goroutine.
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

// Remove switches the node off and deletes it, and its pods, from the cluster.
func (n *Node) Remove(ctx context.Context) error {
	core := n.cluster.Client.CoreV1()
	if err := errors.Join(n.stop(), core.Nodes().Delete(ctx, n.Name, metav1.DeleteOptions{})); err != nil {
		return err
	}
	pods, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
	if err != nil {
		return err
	}
	for _, pod := range pods.Items {
		// The pod garbage collector does the same, a minute later, and may have been first.
		_ = core.Pods(pod.Namespace).Delete(ctx, pod.Name, *metav1.NewDeleteOptions(0))
	}
	return nil
}

func (n *Node) stop() error {
	n.process.Kill()
	return wait.Until(context.Background(), "the end of "+n.Name, func() error { return removeCgroups(n.cgroup()) })
}
