package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/explain"
	"podcreds.io/podcreds/internal/kube"
)

// completionTimeout is as long as anyone waits at a prompt.
const completionTimeout = 5 * time.Second

func (f *flags) addCompletions(root *cobra.Command) {
	namespaces := func(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
		return matching(f.names(cmd.Context(), kube.Resource{Version: "v1", Plural: "namespaces"}, false), "", typed), cobra.ShellCompDirectiveNoFileComp
	}
	for flag, complete := range map[string]cobra.CompletionFunc{
		"output": func(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
			return outputsOf(cmd), cobra.ShellCompDirectiveNoFileComp
		},
		"namespace": namespaces, "install-namespace": namespaces,
		"context": func(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
			// A kubeconfig that cannot be read offers nothing.
			config, _ := f.loader().RawConfig()
			return matching(slices.Sorted(maps.Keys(config.Contexts)), "", typed), cobra.ShellCompDirectiveNoFileComp
		},
	} {
		// It fails only for a flag that does not exist, which the tests would show.
		_ = root.RegisterFlagCompletionFunc(flag, complete)
	}
}

// completeTarget offers pods and kinds, and after a kind its objects.
func (f *flags) completeTarget(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	word, _, slash := strings.Cut(typed, "/")
	var prefix string
	switch {
	case len(args) == 1 && !slash:
		word = args[0]
	case len(args) > 0:
		return nil, cobra.ShellCompDirectiveNoFileComp
	case slash:
		prefix = word + "/"
	default:
		pods := matching(f.names(cmd.Context(), explain.Kinds()[0].Resource, true), "", typed)
		var kinds []string
		for _, kind := range explain.Kinds() {
			kinds = append(kinds, kind.Name+"/")
		}
		if kinds = matching(kinds, "", typed); len(kinds) > 0 {
			return append(pods, kinds...), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
		}
		return pods, cobra.ShellCompDirectiveNoFileComp
	}
	kind, err := explain.FindKind(word)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return matching(f.names(cmd.Context(), kind.Resource, true), prefix, typed), cobra.ShellCompDirectiveNoFileComp
}

// names is silent about errors, which would garble the prompt.
func (f *flags) names(ctx context.Context, resource kube.Resource, namespaced bool) []string {
	client, err := f.client()
	if err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, completionTimeout)
	defer cancel()
	if !namespaced {
		return client.Names(ctx, resource, "")
	}
	return client.Names(ctx, resource, f.namespace)
}

func matching(names []string, prefix, typed string) []string {
	var matches []string
	for _, name := range names {
		if strings.HasPrefix(prefix+name, typed) {
			matches = append(matches, check.Printable(prefix+name))
		}
	}
	return matches
}
