package wiring

import (
	"cmp"
	"regexp"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
)

// What the gate runs with where the pod gives it no lead. The memory is also a
// floor: with less, the gate could be killed.
const (
	gateUser   = 65532
	gateCPU    = "10m"
	gateMemory = "32Mi"
)

type gateJSON struct {
	Name                     string            `json:"name"`
	Image                    string            `json:"image"`
	Command                  []string          `json:"command"`
	Env                      []envJSON         `json:"env"`
	VolumeMounts             []*mountJSON      `json:"volumeMounts"`
	Resources                *requirementsJSON `json:"resources,omitempty"`
	TerminationMessagePolicy string            `json:"terminationMessagePolicy"`
	SecurityContext          struct {
		RunAsUser                int64 `json:"runAsUser"`
		RunAsNonRoot             bool  `json:"runAsNonRoot"`
		ReadOnlyRootFilesystem   bool  `json:"readOnlyRootFilesystem"`
		AllowPrivilegeEscalation bool  `json:"allowPrivilegeEscalation"`
		Capabilities             struct {
			Drop []string `json:"drop"`
		} `json:"capabilities"`
		SeccompProfile struct {
			Type string `json:"type"`
		} `json:"seccompProfile"`
	} `json:"securityContext"`
}

type requirementsJSON struct {
	Requests map[string]string `json:"requests"`
	Limits   map[string]string `json:"limits"`
}

func (p *Pod) waitText(account Account) string {
	return cmp.Or(p.Annotations[WaitAnnotation], account.Wait)
}

// asksToWait reports whether the pod must not start without credentials.
func (p *Pod) asksToWait(account Account) bool {
	text := p.waitText(account)
	if text == "" {
		return false
	}
	wait, err := parseWait(text)
	return err != nil || wait > 0
}

// addGate puts the start gate before the pod's init containers, if it is asked for.
func (w *patcher) addGate(common []envJSON) {
	p := w.pod
	text := p.waitText(w.account)
	isGate := func(c Container) bool { return c.Name == GateContainer }
	if text == "" || slices.ContainsFunc(p.InitContainers, isGate) {
		return
	}
	wait, err := parseWait(text)
	var obstacle string
	switch {
	case err != nil:
		obstacle = "its value is " + err.Error()
	case wait == 0:
		return
	case p.Windows || p.Fargate:
		obstacle = "no agent runs on Windows or Fargate"
	case w.AgentImage == "":
		obstacle = "the webhook runs without --agent-image"
	case slices.ContainsFunc(p.Containers, isGate):
		obstacle = "a container is already named " + GateContainer
	}
	if obstacle != "" {
		w.warn("the annotation " + WaitAnnotation + " is ignored: " + obstacle)
		return
	}

	var bare Container
	e := edit{vars: slices.Clone(common)}
	w.wire(&bare, &e)
	gate := gateJSON{
		Name:                     GateContainer,
		Image:                    w.AgentImage,
		Command:                  []string{"/podcreds-agent", "wait", "--timeout", wait.String()},
		Env:                      missing(&bare, e.vars),
		VolumeMounts:             []*mountJSON{e.mount},
		Resources:                gateResources(p),
		TerminationMessagePolicy: "FallbackToLogsOnError",
	}
	security := &gate.SecurityContext
	security.RunAsUser = cmp.Or(p.RunAsUser, gateUser)
	security.RunAsNonRoot, security.ReadOnlyRootFilesystem = true, true
	security.Capabilities.Drop = []string{"ALL"}
	security.SeccompProfile.Type = "RuntimeDefault"
	insert(&w.ops, &list{path: "/spec/initContainers", exists: p.InitContainers != nil}, "0", &gate)
}

// gateResources keeps the pod's QoS class and satisfies a quota. It matches the
// pod's largest request, which a LimitRange has accepted and which costs
// nothing, because an init container counts only where it exceeds the others.
func gateResources(p *Pod) *requirementsJSON {
	var cpu string
	memory, constrained := gateMemory, false
	for _, c := range slices.Concat(p.InitContainers, p.Containers) {
		constrained = constrained || c.Requests != Resources{} || c.Limits != Resources{}
		cpu = larger(cpu, cmp.Or(c.Requests.CPU, c.Limits.CPU))
		memory = larger(memory, cmp.Or(c.Requests.Memory, c.Limits.Memory))
	}
	if !constrained || p.HasResources {
		return nil
	}
	amounts := map[string]string{"cpu": cmp.Or(cpu, gateCPU), "memory": memory}
	return &requirementsJSON{Requests: amounts, Limits: amounts}
}

// plainQuantity keeps out the huge exponents that take ParseQuantity minutes.
var plainQuantity = regexp.MustCompile(`^[0-9.]{1,24}([a-zA-Z]{1,2}|e-?[0-9]{1,2})?$`)

func larger(a, b string) string {
	if amount(b) > amount(a) {
		return b
	}
	return a
}

func amount(text string) float64 {
	if !plainQuantity.MatchString(text) {
		return 0
	}
	quantity, err := resource.ParseQuantity(text)
	if err != nil {
		return 0
	}
	return quantity.AsApproximateFloat64()
}
