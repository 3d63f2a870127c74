// Command playground runs a cluster with podcreds and emulated AWS, to try by hand, until Ctrl-C.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := command().ExecuteContext(ctx)
	stop()
	// A command that failed has said why.
	if exit, ok := errors.AsType[exitCode](err); ok {
		os.Exit(int(exit))
	} else if err != nil && !errors.Is(err, context.Canceled) {
		fmt.Fprintln(os.Stderr, "playground:", err)
		os.Exit(1)
	}
}

// exitCode is how a command that the playground ran has failed.
type exitCode int //nolint:errname // it reads as a code where it is made

func (e exitCode) Error() string { return fmt.Sprintf("exit code %d", int(e)) }

func codeOf(err error) error {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exitCode(max(1, exit.ExitCode()))
	}
	return err
}

func command() *cobra.Command {
	kubelets := os.Geteuid() == 0
	root := &cobra.Command{
		Use:   "playground [-- COMMAND...]",
		Short: "Run a cluster with podcreds and emulated AWS, until Ctrl-C or the end of COMMAND",
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
				return fmt.Errorf("%q is not a command: choose run, lag or outage", args[0])
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			if kubelets {
				return withKubelets(cmd.Context(), args)
			}
			return withProcesses(cmd.Context(), args)
		},
		SilenceErrors: true, SilenceUsage: true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}
	root.Flags().BoolVar(&kubelets, "kubelets", kubelets, "run the chart on a real kubelet, which needs root")
	root.AddCommand(runCommand(),
		faultCommand("lag", "DURATION [auth|list] [create|update|delete]", "Delay changes to associations: by default each change, on its way to EKS Auth"),
		faultCommand("outage", "eks-auth|eks|sts|off", "Make an AWS service fail, or end all outages"))
	return root
}
