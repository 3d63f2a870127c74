package nodes

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
)

// Nothing here may lower an OOM score, which takes a capability that sandboxes lack.
const containerdConfig = `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + BusyboxImage + `"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "` + CNIDir + `/net.d"
[plugins."io.containerd.internal.v1.opt"]
  path = "/var/lib/containerd-opt"
`

const kubeletConfig = `{
  "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
  "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}},
  "authorization": {"mode": "AlwaysAllow"},
  "cgroupDriver": "cgroupfs", "cgroupRoot": "/%s", "failCgroupV1": false, "failSwapOn": false,
  "oomScoreAdj": 0, "resolvConf": "", "makeIPTablesUtilChains": false,
  "imageGCHighThresholdPercent": 100, "evictionHard": {"memory.available": "1Mi"}, "localStorageCapacityIsolation": false,
  "volumePluginDir": "/var/lib/volume-plugins",
  "registerWithTaints": %s
}`

const networkConfig = `{
  "cniVersion": "1.0.0", "name": "pods",
  "plugins": [
    {"type": "ptp", "ipam": {"type": "host-local", "ranges": [%s], "routes": [%s]}},
    {"type": "portmap", "capabilities": {"portMappings": true}}
  ]
}`

func (n *Node) writeConfig(config NodeConfig) error {
	taints, err := json.Marshal(config.Taints)
	if err != nil {
		return err
	}
	ranges, routes := fmt.Sprintf(`[{"subnet": %q}]`, n.podRange()), `{"dst": "0.0.0.0/0"}`
	if !config.NoIPv6 {
		ranges += fmt.Sprintf(`, [{"subnet": "fd10:%d:%d::/64"}]`, n.cluster.number, n.number)
		routes += `, {"dst": "::/0"}`
	}
	c := n.cluster
	return errors.Join(
		os.WriteFile(n.path("containerd.toml"), []byte(containerdConfig), 0o600),
		os.WriteFile(n.path("kubelet.json"), fmt.Appendf(nil, kubeletConfig, n.cgroup(), taints), 0o600),
		os.WriteFile(n.path("network.conflist"), fmt.Appendf(nil, networkConfig, ranges, routes), 0o600),
		c.WriteKubeconfig(n.path("kubeconfig"), c.URL, c.Token(nodeUser(n.Name))),
	)
}
