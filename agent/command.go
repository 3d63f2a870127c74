// Package agent is podcreds-agent: the program on each node that gives pods their credentials.
package agent

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"podcreds.io/podcreds/agent/gate"
	"podcreds.io/podcreds/agent/link"
	"podcreds.io/podcreds/agent/relay"
	"podcreds.io/podcreds/internal/podidentity"
	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/internal/version"
)

// Command returns the program. Now is its wall clock.
func Command(now func() time.Time) *cobra.Command {
	root := &cobra.Command{Use: "podcreds-agent", Short: "Give the pods of this node their AWS credentials"}
	root.CompletionOptions.DisableDefaultCmd = true
	root.AddCommand(serverCommand(now), initializeCommand(), waitCommand(), relayCommand(), probeCommand(), versionCommand())
	return root
}

// subcommand gives a command the verbosity flag, and binds its flags to their variables.
func subcommand(cmd *cobra.Command, validate func() error, run func(*slog.Logger) error) *cobra.Command {
	var verbosity settings.Verbosity
	cmd.Flags().VarP(&verbosity, "verbosity", "v", "debug, info, warn or error")
	settings.Bind(cmd, validate)
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(*cobra.Command, []string) error { return run(verbosity.Logger(cmd.ErrOrStderr())) }
	return cmd
}

func serverCommand(now func() time.Time) *cobra.Command {
	cmd := &cobra.Command{Use: "server", Short: "Serve credentials"}
	c := &config{}
	c.addFlags(cmd.Flags())
	validate := func() error { return c.validate(cmd.Context()) }
	return subcommand(cmd, validate, func(log *slog.Logger) error { return serve(cmd.Context(), c, now, log) })
}

func initializeCommand() *cobra.Command {
	return subcommand(&cobra.Command{Use: "initialize", Short: "Give the node the agent's link-local addresses"}, nil, link.Ensure)
}

func waitCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "wait", Short: "Wait until this pod can get credentials"}
	timeout := cmd.Flags().Duration("timeout", time.Minute, "how long to wait")
	validate := func() error {
		if *timeout <= 0 {
			return errors.New("--timeout: must be above 0")
		}
		return nil
	}
	return subcommand(cmd, validate, func(*slog.Logger) error { return gate.Wait(cmd.Context(), *timeout, cmd.OutOrStdout()) })
}

func relayCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "relay", Short: "Serve this pod's credentials on loopback, for old SDKs and on Fargate"}
	c := &relay.Config{}
	cmd.Flags().StringVar(&c.Address, "address", podidentity.RelayAddress, "loopback address and port to listen on")
	cmd.Flags().StringVar(&c.Association, "association", "", "an Association's spec in JSON, to call STS and not the agent")
	check := cmd.Flags().Bool("check", false, "only wait until the relay listens")
	return subcommand(cmd, c.Validate, func(log *slog.Logger) error {
		if *check {
			return relay.Check(cmd.Context(), c)
		}
		return relay.Serve(cmd.Context(), c, log)
	})
}

func probeCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "probe", Short: "Ask the agent in this container whether it is ready"}
	var dir string
	addStateDirFlag(cmd.Flags(), &dir)
	live := cmd.Flags().Bool("live", false, "ask only whether it is running")
	wait := cmd.Flags().Duration("wait", 0, "how long to go on asking until it is")
	validate := func() error {
		if dir == "" {
			return errors.New("--state-dir: needed to find the agent's socket")
		}
		return nil
	}
	return subcommand(cmd, validate, func(*slog.Logger) error { return probeFor(cmd.Context(), *wait, dir, *live) })
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version"}
	return subcommand(cmd, nil, func(*slog.Logger) error {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), version.Version)
		return err
	})
}
