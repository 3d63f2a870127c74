package watches

import (
	"slices"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/wiring"
)

// autoscalerTaint is the start-up taint under the prefix that Cluster Autoscaler knows to be temporary.
const autoscalerTaint = "startup-taint.cluster-autoscaler.kubernetes.io/podcreds-agent-not-ready"

type nodeObject struct {
	Metadata struct {
		kube.Meta
		UID    string `json:"uid"`
		Labels struct {
			ComputeType string `json:"eks.amazonaws.com/compute-type"`
		} `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		Taints []taint `json:"taints"`
	} `json:"spec"`
}

type taint struct {
	Key string `json:"key"`
}

func (o nodeObject) Identity() kube.Meta { return o.Metadata.Meta }

// Node is what is kept of a node.
type Node struct {
	UID string
	// Taint is the key of its first start-up taint, if any, and TaintAt that one's position.
	Taint   string
	TaintAt int
	// AutoMode nodes have an agent of their own, which is no pod.
	AutoMode bool
}

func keepNode(o *nodeObject) (Node, bool) {
	node := Node{UID: o.Metadata.UID, AutoMode: o.Metadata.Labels.ComputeType == "auto"}
	ours := func(t taint) bool { return t.Key == wiring.AgentNotReadyTaint || t.Key == autoscalerTaint }
	if at := slices.IndexFunc(o.Spec.Taints, ours); at >= 0 {
		node.Taint, node.TaintAt = o.Spec.Taints[at].Key, at
	}
	return node, true
}
