package wiring

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
)

// Toggle is a label or annotation that is true, false or absent.
type Toggle uint8

// The states of a [Toggle]. Invalid acts as Unset, and earns a warning.
const (
	Unset Toggle = iota
	On
	Off
	Invalid
)

// ParseToggle reads a boolean in any letter case, with or without spaces.
func ParseToggle(text string) Toggle {
	text = strings.TrimSpace(text)
	if text == "" {
		return Unset
	}
	on, err := strconv.ParseBool(strings.ToLower(text))
	switch {
	case err != nil:
		return Invalid
	case on:
		return On
	default:
		return Off
	}
}

// Decides reports whether the toggle is on or off.
func (t Toggle) Decides() bool { return t == On || t == Off }

// nearest returns the first toggle that decides, or else the fallback.
func nearest(fallback bool, toggles ...Toggle) bool {
	for _, t := range toggles {
		if t.Decides() {
			return t == On
		}
	}
	return fallback
}

// parseExpiration returns a token lifetime that the API server accepts, or 0
// for empty text.
func parseExpiration(text string) (seconds int64, ok bool) {
	text = strings.TrimSpace(text)
	if text == "" {
		return 0, true
	}
	seconds, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, false
	}
	return clampExpiration(seconds), true
}

func clampExpiration(seconds int64) int64 { return min(max(seconds, minExpiration), maxExpiration) }

// parseWait reads the start gate's timeout: a duration, or bare seconds. Zero
// and "false" turn the gate off, so that a pod can overrule its account.
func parseWait(text string) (time.Duration, error) {
	if ParseToggle(text) == Off {
		return 0, nil
	}
	text = strings.ToLower(strings.Join(strings.Fields(text), ""))
	if _, err := strconv.ParseUint(text, 10, 32); err == nil {
		text += "s"
	}
	wait, err := time.ParseDuration(text)
	if err != nil || wait < 0 {
		return 0, errors.New("not a duration such as 60s")
	}
	return wait, nil
}

// parseNames reads a list of container names. No such name holds a space, a
// quote or a capital, so all of those are forgiven.
func parseNames(text string) map[string]bool {
	if text == "" {
		return nil
	}
	names := map[string]bool{}
	separates := func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune(`,;"'[]`, r) }
	for name := range strings.FieldsFuncSeq(strings.ToLower(text), separates) {
		names[name] = true
	}
	return names
}

// literal keeps the kubelet from expanding $(NAME) in a variable's value.
func literal(text string) string { return strings.ReplaceAll(text, "$", "$$") }

// Stamp is the value of [WiredAnnotation], such as "rule=eks,version=v1.0.0".
type Stamp struct {
	Rule    Rule
	Version string
}

func (s Stamp) String() string { return fmt.Sprintf("rule=%s,version=%s", s.Rule, s.Version) }

// ParseStamp reads [WiredAnnotation]. It ignores keys that it does not know, so
// later releases may add some.
func ParseStamp(text string) Stamp {
	var s Stamp
	for field := range strings.SplitSeq(text, ",") {
		switch key, value, _ := strings.Cut(field, "="); key {
		case "rule":
			s.Rule = Rule(value)
		case "version":
			s.Version = value
		}
	}
	return s
}
