package wiring

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
)

// Account is what a service account's labels and annotations say about wiring.
// The zero value is an account that says nothing.
type Account struct {
	// Role is the IRSA role, and Audience that of its token.
	Role     string
	Audience string
	// BlankRole means that the role's annotation holds a placeholder such as null.
	BlankRole bool
	// Wait is the start gate's timeout, as written.
	Wait string
	// TokenExpiration is in seconds, or 0 for the default.
	TokenExpiration int64
	BadExpiration   bool
	RegionalSTS     Toggle
	LateBinding     Toggle
	InjectRegion    Toggle
	Repair          Toggle
	Relay           Toggle
}

// ParseAccount reads a service account's metadata.
func (s *Settings) ParseAccount(labels, annotations map[string]string) Account {
	expiration, ok := parseExpiration(annotations[s.AnnotationPrefix+expirationSuffix])
	role := annotations[s.AnnotationPrefix+roleSuffix]
	account := Account{
		Role:            parseName(role),
		Audience:        parseName(annotations[s.AnnotationPrefix+audienceSuffix]),
		Wait:            setting(labels, annotations, WaitAnnotation),
		TokenExpiration: expiration,
		BadExpiration:   !ok,
		RegionalSTS:     ParseToggle(annotations[s.AnnotationPrefix+regionalSTSSuffix]),
		LateBinding:     ParseToggle(setting(labels, annotations, LateBindingLabel)),
		Repair:          ParseToggle(setting(labels, annotations, RepairLabel)),
		Relay:           ParseToggle(setting(labels, annotations, RelayAnnotation)),
		InjectRegion:    ParseToggle(setting(labels, annotations, RegionAnnotation)),
	}
	account.BlankRole = account.Role == "" && strings.TrimSpace(role) != ""
	if account.Role != "" && !strings.HasPrefix(account.Role, "arn:") {
		account.Role = s.RolePrefix + account.Role
	}
	return account
}

// The AWS webhook's ConfigMap, which gives IRSA roles without annotations.
const (
	RoleMapName = "pod-identity-webhook"
	RoleMapKey  = "config"
)

// MappedRole is one entry of that ConfigMap.
type MappedRole struct {
	RoleARN         string `json:"RoleARN"`
	Audience        string `json:"Audience"`
	UseRegionalSTS  bool   `json:"UseRegionalSTS"`
	TokenExpiration int64  `json:"TokenExpiration"`
}

// RoleMap is keyed by "namespace/account", where the namespace may be "*".
type RoleMap map[string]MappedRole

// ParseRoleMap reads the value under [RoleMapKey]. Empty text maps nothing.
func ParseRoleMap(text string) (RoleMap, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\uFEFF"))
	var written RoleMap
	if err := json.Unmarshal([]byte(cmp.Or(text, "{}")), &written); err != nil {
		return nil, fmt.Errorf("key %q is not a JSON object of roles: %w", RoleMapKey, err)
	}
	roles := make(RoleMap, len(written))
	for key, role := range written {
		namespace, name, _ := strings.Cut(strings.ToLower(key), "/")
		namespace, name = strings.TrimSpace(namespace), strings.TrimSpace(name)
		if namespace == "" || name == "" || strings.Contains(name, "/") {
			return nil, fmt.Errorf("entry %.100q is not named namespace/account", key)
		}
		role.RoleARN, role.Audience = parseName(role.RoleARN), parseName(role.Audience)
		key = namespace + "/" + name
		if other, taken := roles[key]; taken && other != role {
			return nil, fmt.Errorf("two entries name %.100q and disagree", key)
		}
		roles[key] = role
	}
	return roles, nil
}

// Find returns the account's entry, or else the one for every namespace.
func (m RoleMap) Find(namespace, account string) MappedRole {
	if len(m) == 0 {
		return MappedRole{}
	}
	if role, ok := m[namespace+"/"+account]; ok {
		return role
	}
	return m["*/"+account]
}

// withRole returns the account as IRSA sees it: unchanged when it is annotated
// with a role, and otherwise with all four settings of its ConfigMap entry.
func (a Account) withRole(mapped MappedRole) Account {
	if a.Role != "" || mapped.RoleARN == "" {
		return a
	}
	a.Role, a.Audience, a.RegionalSTS, a.TokenExpiration = mapped.RoleARN, mapped.Audience, Off, 0
	if mapped.UseRegionalSTS {
		a.RegionalSTS = On
	}
	if mapped.TokenExpiration != 0 {
		a.TokenExpiration = clampExpiration(mapped.TokenExpiration)
	}
	return a
}
