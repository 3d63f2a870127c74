package inventory

import (
	"slices"
	"strings"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/internal/wiring"
)

// What SDKs use in place of the role that a container was given.
const (
	ShadowedByKeys check.Cause = "ShadowedByKeys"
	ShadowedByIRSA check.Cause = "ShadowedByIRSA"
)

// ProfileVariable shadows the agent only if the profile holds credentials, which cannot be seen from outside.
const ProfileVariable = "AWS_PROFILE"

// Keys returns the container's variables that give credentials ahead of both IRSA and the agent.
func Keys(c wiring.Status) []string {
	return slices.DeleteFunc(slices.Clone(c.ShadowedBy), func(name string) bool {
		return name == ProfileVariable || name == wiring.EnvRoleARN || name == wiring.EnvWebIdentityFile
	})
}

// Shadowed says what keeps SDKs from a container's role, or is empty. Where no agent can run, IRSA variables shadow nothing.
func Shadowed(c wiring.Status, agentless bool) check.Cause {
	switch {
	case (c.Wired || c.WebIdentity) && len(Keys(c)) > 0:
		return ShadowedByKeys
	case c.Wired && c.WebIdentity && !agentless:
		return ShadowedByIRSA
	}
	return ""
}

// Containers returns how each of the user's own containers gets credentials.
func Containers(settings *wiring.Settings, pod *wiring.Pod) []wiring.Status {
	containers := slices.DeleteFunc(settings.Inspect(pod), func(c wiring.Status) bool {
		return c.Init && (c.Container == wiring.GateContainer || c.Container == wiring.RelayContainer)
	})
	for i := range containers {
		// That is how a pod's spec writes a dollar sign.
		containers[i].IRSARole = strings.ReplaceAll(containers[i].IRSARole, "$$", "$")
	}
	return containers
}
