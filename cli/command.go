// Package cli is the podcreds command, which also runs as a kubectl plugin.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"podcreds.io/podcreds/cli/check"
	"podcreds.io/podcreds/cli/explain"
	"podcreds.io/podcreds/cli/status"
	"podcreds.io/podcreds/internal/version"
)

// The exit codes besides 0.
const (
	exitProblem = 1
	exitError   = 2
	exitUnknown = 3
)

// verdictError ends a command whose report has already said why.
type verdictError int

func (verdictError) Error() string { return "see the report" }

// Run runs the program with os.Args, and returns its exit code.
func Run(ctx context.Context, argv []string, stdout, stderr io.Writer) int {
	// client-go logs the errors that it also returns.
	klog.SetLogger(logr.Discard())
	root, args := Command(), argv[1:]
	name := strings.TrimSuffix(filepath.Base(argv[0]), ".exe")
	if strings.HasPrefix(name, "kubectl") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl podcreds"}
	}
	// kubectl asks a program of this name for a plugin's completions.
	if name == "kubectl_complete-podcreds" {
		args = append([]string{cobra.ShellCompRequestCmd}, args...)
	}
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	if code, ok := errors.AsType[verdictError](err); ok || err == nil {
		return int(code)
	}
	for line := range strings.SplitSeq("podcreds: "+strings.TrimSpace(err.Error()), "\n") {
		_, _ = fmt.Fprintln(stderr, check.Printable(strings.ReplaceAll(line, "\t", "  ")))
	}
	return exitError
}

// Command returns the program.
func Command() *cobra.Command {
	root := &cobra.Command{
		Use: "podcreds", Short: "See how pods get their AWS credentials, and why they do not",
		Long: `See how pods get their AWS credentials, and why they do not.

Exit codes: 0 no problem, 1 a problem, 2 the command failed, 3 no problem seen but not all could be checked.`,
		SilenceErrors: true, SilenceUsage: true,
	}
	f := addFlags(root)
	root.AddCommand(explainCommand(f), statusCommand(f), listCommand(f), migrateCommand(f), versionCommand(f))
	return root
}

// show prints a report, and turns its verdict into the exit code.
func show[T any](cmd *cobra.Command, f *flags, report T, text string, verdict check.Level) (err error) {
	if f.output == outputJSON {
		err = check.JSON(cmd.OutOrStdout(), report)
	} else {
		_, err = io.WriteString(cmd.OutOrStdout(), text)
	}
	if code, ok := map[check.Level]verdictError{check.Problem: exitProblem, check.Unknown: exitUnknown}[verdict]; ok && err == nil {
		return code
	}
	return err
}

func explainCommand(f *flags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain (POD | KIND/NAME | KIND NAME)", Short: "Say why a pod, workload or service account has no credentials",
		Long: `Walk the chain from admission to the last exchange with AWS, stop at the first broken link, and give the fix.

KIND is pod, serviceaccount, deployment, statefulset, daemonset, replicaset, job or cronjob.`,
		Example:           "  podcreds explain -n shop api-0\n  podcreds explain -n shop deploy/api\n  podcreds explain -n shop sa/api -o json",
		ValidArgsFunction: f.completeTarget,
	}
	var options explain.Options
	cmd.Flags().StringVarP(&options.Container, "container", "c", "", "check only this container")
	cmd.Flags().IntVar(&options.Limit, "limit", 50, "most pods to examine")
	wait := cmd.Flags().Duration("wait", 0, "how long to wait for the verdict to be ok")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		target, err := explain.ParseTarget(args)
		if options.Limit < 1 {
			err = errors.Join(err, errors.New("--limit: must be at least 1"))
		}
		if *wait < 0 {
			err = errors.Join(err, errors.New("--wait: must not be negative"))
		}
		if err != nil {
			return err
		}
		client, err := f.connect(cmd.Context())
		if err != nil {
			return err
		}
		target.Namespace, options.Container, options.Command = f.namespace, clean(options.Container), f.target()
		report, err := explain.Await(cmd.Context(), client, target, options, *wait)
		if err != nil {
			return err
		}
		return show(cmd, f, report, report.Text(), report.Verdict)
	}
	return cmd
}

func statusCommand(f *flags) *cobra.Command {
	cmd := &cobra.Command{
		Use: "status", Short: "Check the installation, and list the pods that depend on it",
		Long: `Check the installation, and list the pods that depend on it and those that --late-binding=all would change.

It covers all namespaces unless -n names one, and works before podcreds is installed.`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	all := cmd.Flags().Bool("all", false, "show every row of each list")
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "cover all namespaces even with -n")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		client, err := f.connect(cmd.Context())
		if err != nil {
			return err
		}
		options := status.Options{Command: f.target()}
		if !*everywhere {
			options.Namespace = f.overrides.Context.Namespace
		}
		report := status.Run(cmd.Context(), client, options)
		return show(cmd, f, report, report.Text(*all), report.Verdict)
	}
	return cmd
}

func versionCommand(f *flags) *cobra.Command {
	return &cobra.Command{
		Use: "version", Short: "Print this program's version; status shows the cluster's",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, f, map[string]string{"version": version.Version}, version.Version+"\n", check.OK)
		},
	}
}
