package check

import (
	"regexp"
	"slices"
	"strings"

	"podcreds.io/podcreds/internal/association"
)

// Command is a line for a POSIX shell. Only Shell makes one, so no word in it is ever code.
type Command string

var plainWord = regexp.MustCompile(`^[\w@%+,./:-][\w@%+,./:=-]*$`)

// Shell quotes each word that needs it.
func Shell(words ...string) Command {
	quoted := make([]string, len(words))
	for i, word := range words {
		if !plainWord.MatchString(word) {
			// A backslash stands outside the quotes too, since fish reads it inside them.
			word = "'" + strings.NewReplacer(`'`, `'\''`, `\`, `'\\'`).Replace(Printable(word)) + "'"
		}
		quoted[i] = word
	}
	return Command(strings.Join(quoted, " "))
}

// Target holds the flags that chose the cluster. Suggested commands repeat
// them, or they would act on whichever cluster is current.
type Target []string

// Kubectl returns a kubectl command for the target.
func (t Target) Kubectl(words ...string) Command {
	return Shell(slices.Concat([]string{"kubectl"}, t, words)...)
}

// Podcreds returns a podcreds command for the target.
func (t Target) Podcreds(words ...string) Command {
	return Shell(slices.Concat([]string{"podcreds"}, t, words)...)
}

// CreateAssociation returns the command for an EKS association. It never fills
// in a role: who gets which is for the user to say.
func CreateAssociation(region, cluster, namespace, account string) Command {
	return Associate(region, cluster, association.Account{Namespace: namespace, Name: account}, "ROLE_ARN")
}

// Associate is CreateAssociation for a role that the service account already has in another way.
func Associate(region, cluster string, account association.Account, role string) Command {
	words := []string{"aws", "eks", "create-pod-identity-association"}
	if region != "" {
		words = append(words, "--region", region)
	}
	return Shell(append(words, "--cluster-name", cluster, "--namespace", account.Namespace, "--service-account", account.Name, "--role-arn", role)...)
}
