package wiring

import (
	"cmp"
	"errors"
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

// setting returns one of podcreds' own keys. Each is taken as a label or as an
// annotation, since people mix the two up. The label wins.
func setting(labels, annotations map[string]string, key string) string {
	return cmp.Or(trim(labels[key]), trim(annotations[key]))
}

// trim removes the spaces and the second pair of quotes that templates leave round a value.
func trim(text string) string {
	return strings.TrimFunc(text, func(r rune) bool { return unicode.IsSpace(r) || strings.ContainsRune("\"'`\\“”‘’", r) })
}

// parseName reads a role or an audience. What templates write for a missing value is none.
func parseName(text string) string {
	switch text = trim(text); strings.ToLower(text) {
	case "null", "nil", "none", "undefined", "~", "<nil>", "<no value>", "%!s(<nil>)":
		return ""
	}
	return text
}

// ParseToggle reads a boolean in any letter case, with or without spaces and quotes.
func ParseToggle(text string) Toggle {
	text = trim(text)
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
	text = trim(text)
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

const defaultWait = time.Minute

// parseWait reads the start gate's timeout: a duration, bare seconds or "true". Zero
// and "false" turn the gate off, so that a pod can overrule its account.
func parseWait(text string) (time.Duration, error) {
	text = strings.ToLower(strings.Join(strings.Fields(text), ""))
	if _, err := strconv.ParseUint(text, 10, 32); err == nil {
		text += "s"
	}
	switch ParseToggle(text) {
	case Off:
		return 0, nil
	case On:
		return defaultWait, nil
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
	// Mixed means that the pod came with wiring that podcreds did not add.
	Mixed bool
}

func (s Stamp) String() string {
	if s.Mixed {
		return "rule=" + string(s.Rule) + ",mixed=true,version=" + s.Version
	}
	return "rule=" + string(s.Rule) + ",version=" + s.Version
}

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
		case "mixed":
			s.Mixed = true
		}
	}
	return s
}
