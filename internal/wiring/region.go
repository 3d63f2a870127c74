package wiring

import (
	"cmp"
	"strings"
)

func isRegion(name string) bool { return name == EnvRegion || name == EnvDefaultRegion }

// appendRegion adds the default region, unless the container sets its own.
// Either variable stands for both, or ours could outrank the user's.
//
// A region may also come from envFrom, which the webhook cannot see and env
// outranks. So optional references to each source follow the default: the
// kubelet skips those whose key is missing, and the last entry of a name wins.
func appendRegion(vars []variable, c *Container, region string) []variable {
	if region == "" || c.defines(EnvRegion) || c.defines(EnvDefaultRegion) {
		return vars
	}
	vars = append(vars, variable{name: EnvDefaultRegion, value: literal(region)})
	defaults := len(vars)
	vars = appendReferences(vars, c, EnvDefaultRegion, EnvRegion)
	vars = appendReferences(vars, c, EnvDefaultRegion, EnvDefaultRegion)
	if len(vars) == defaults {
		return append(vars, variable{name: EnvRegion, value: literal(region)})
	}
	vars = append(vars, variable{name: EnvRegion, value: sameAsDefault})
	return appendReferences(vars, c, EnvRegion, EnvRegion)
}

const sameAsDefault = "$(" + EnvDefaultRegion + ")"

// looksLikeOurRegion reports whether appendRegion could have written the entries.
func looksLikeOurRegion(entries []EnvVar) bool {
	if len(entries) < 2 || entries[0].Name != EnvDefaultRegion || entries[0].Opaque {
		return false
	}
	return len(entries) == 2 && entries[1].Value == entries[0].Value || len(entries) > 2 && entries[1].Opaque
}

type keyReference struct {
	Name     string `json:"name"`
	Key      string `json:"key"`
	Optional bool   `json:"optional"`
}

// maxEnvSources bounds the entries of one container. The last sources win, so those are the ones read.
const maxEnvSources = 100

// appendReferences sets name to what each source of envFrom would give the variable from.
func appendReferences(vars []variable, c *Container, name, from string) []variable {
	for _, source := range c.EnvFrom[max(0, len(c.EnvFrom)-maxEnvSources):] {
		key, ok := strings.CutPrefix(from, source.Prefix)
		object, field := cmp.Or(source.ConfigMap, source.Secret), "configMapKeyRef"
		// No object's name ends in a dash, and only envFrom tolerates one.
		if !ok || key == "" || strings.HasSuffix(object, "-") {
			continue
		}
		if source.ConfigMap == "" {
			field = "secretKeyRef"
		}
		vars = append(vars, variable{name: name, source: encode(map[string]keyReference{field: {object, key, true}})})
	}
	return vars
}
