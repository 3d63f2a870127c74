package settings

import (
	"fmt"
	"net/url"
	"regexp"
)

// CheckURL reports a flag whose value is set but is not an http or https URL.
func CheckURL(flag, value string) error {
	parsed, err := url.Parse(value)
	if value == "" || err == nil && parsed.Host != "" && (parsed.Scheme == "https" || parsed.Scheme == "http") {
		return nil
	}
	return fmt.Errorf("--%s: %q is not a URL that starts with https:// or http://", flag, value)
}

// CheckClusterName reports a --cluster-name that is set but cannot name an EKS cluster.
func CheckClusterName(name string) error {
	if name == "" || regexp.MustCompile(`^[0-9A-Za-z][\w-]{0,99}$`).MatchString(name) {
		return nil
	}
	return fmt.Errorf("--cluster-name: %q is not an EKS cluster name: give the name alone, not its ARN or URL", name)
}
