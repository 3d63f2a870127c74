package cli

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/list"
	"podcreds.io/podcreds/cli/migrate"
	"podcreds.io/podcreds/internal/settings"
)

// addScope adds -A. Its result is the namespace to cover once the command has connected, or "" for all.
func addScope(cmd *cobra.Command, f *flags) func() string {
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "cover all namespaces")
	return func() string {
		if *everywhere {
			return ""
		}
		return f.namespace
	}
}

func completeness(unread []string) check.Level {
	if len(unread) > 0 {
		return check.Unknown
	}
	return check.OK
}

func listCommand(f *flags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "list", Short: "List which workloads get which role, and how",
		Example: "  podcreds list -A\n  podcreds list -A --role admin -o wide",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions, Annotations: moreOutputs(outputWide),
	}
	namespace := addScope(cmd, f)
	role := cmd.Flags().String("role", "", "show only this role, by ARN or name")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := f.connect(cmd.Context())
		if err != nil {
			return err
		}
		report, err := list.Run(cmd.Context(), client, list.Options{Namespace: namespace(), Role: strings.TrimSpace(*role)})
		if err != nil {
			return err
		}
		return show(cmd, f, report, report.Text(f.output == outputWide), completeness(report.Unread))
	}
	return cmd
}

func migrateCommand(f *flags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "migrate", Short: "Print how to move from IRSA to associations; it changes nothing",
		Long: `For each service account with an IRSA role, print the association to create and the trust statement to add, and name what cannot move yet.

By default these are AWS CLI commands for EKS associations. -o terraform gives the same as Terraform, and -o yaml gives Association objects.`,
		Example: "  podcreds migrate -n shop\n  podcreds migrate -A -o terraform",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions, Annotations: moreOutputs(outputTerraform, outputYAML),
	}
	namespace := addScope(cmd, f)
	cluster := cmd.Flags().String("cluster-name", "", "name of the EKS cluster; the webhook's when unset")
	region := cmd.Flags().String("region", "", "the cluster's AWS region; the webhook's when unset")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options := migrate.Options{Cluster: strings.TrimSpace(*cluster), Region: clean(*region), Declared: f.output == outputYAML}
		if err := settings.CheckClusterName(options.Cluster); err != nil {
			return err
		}
		client, err := f.connect(cmd.Context())
		if err != nil {
			return err
		}
		options.Namespace, options.Command = namespace(), f.target()
		plan, err := migrate.Run(cmd.Context(), client, options)
		if err != nil {
			return err
		}
		text := plan.Commands
		switch {
		case f.output == outputTerraform && plan.Cluster == "":
			return errors.New("-o terraform plans EKS associations, and podcreds has no EKS cluster name: use -o yaml, or give --cluster-name")
		case f.output == outputTerraform:
			text = plan.Terraform
		case plan.Cluster == "":
			text = plan.YAML
		}
		return show(cmd, f, plan, text(), completeness(plan.Unread))
	}
	return cmd
}
