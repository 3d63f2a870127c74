package wiring

import "cmp"

func (p *Pod) waitText(account Account) string {
	return cmp.Or(p.setting(WaitAnnotation), account.Wait)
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

// patchGate adds the start gate if it is asked for, as early as it can reach the agent or the relay.
func (h *helpers) patchGate() {
	p, index, slot := h.pod, indexOf(h.inits, GateContainer), max(networkSlot(h.inits), indexOf(h.inits, RelayContainer)+1)
	switch {
	case index >= 0 && !h.added(&h.inits[index]):
		h.mixed = true
	case index >= 0 && (h.Route == WebIdentity || h.Route == Unreachable):
		// Nothing would ever let this pod through.
		h.remove(index)
	case index >= 0:
		h.settle(index, slot)
	case h.Rule.Wires() && (h.wired > 0 || h.Route == WebIdentity) && p.asksToWait(h.account):
		h.addGate(slot)
	}
}

func (h *helpers) addGate(slot int) {
	wait, err := parseWait(h.pod.waitText(h.account))
	obstacle := h.helperObstacle(GateContainer)
	switch {
	case err != nil:
		obstacle = "its value is " + err.Error()
	case h.pod.Fargate && !h.Route.relayed():
		obstacle = "no agent runs on Fargate"
	}
	if obstacle != "" {
		h.warn("the annotation " + WaitAnnotation + " is ignored: " + obstacle)
		return
	}
	h.add(slot, h.newHelper(GateContainer, h.edit(&Container{}, h.Route), "wait", "--timeout", wait.String()))
}
