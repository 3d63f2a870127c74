package webhook

import (
	"context"
	"fmt"
	"time"

	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/internal/pause"
	"podcreds.io/podcreds/internal/settings"
)

type ownPod struct {
	Metadata kube.Meta `json:"metadata"`
	Spec     struct {
		Containers []struct {
			Name  string `json:"name"`
			Image string `json:"image"`
		} `json:"containers"`
	} `json:"spec"`
}

func (p ownPod) Identity() kube.Meta { return p.Metadata }

// findAgentImage fills in the image that --agent-image-from points at. Kustomize
// and registry policies rewrite a container's image, and would miss one in a flag.
// It waits for the API server, as readiness does, until ctx ends.
func (p *program) findAgentImage(ctx context.Context) error {
	if p.agentImageFrom == "" || p.wiring.AgentImage != "" {
		return nil
	}
	key := kube.Key{Namespace: p.namespace, Name: settings.Env("POD_NAME")}
	for reported := false; ; reported = true {
		try, cancel := context.WithTimeout(ctx, 10*time.Second)
		pod, err := kube.Get[ownPod](try, p.client, kube.Resource{Version: "v1", Plural: "pods"}, key)
		cancel()
		if err == nil {
			for _, container := range pod.Spec.Containers {
				if container.Name == p.agentImageFrom {
					p.wiring.AgentImage = container.Image
					return nil
				}
			}
			return fmt.Errorf("--agent-image-from: the pod %s has no container %q", key, p.agentImageFrom)
		}
		if !reported {
			p.log.Error("cannot read this pod's image; retrying", "pod", key.String(), "error", err)
		}
		if !pause.For(ctx, time.Second, nil) {
			return nil
		}
	}
}
