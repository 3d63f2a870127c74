// Package program is what a server's main function does: signals, threads and the exit code.
package program

import (
	"context"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/spf13/cobra"
)

// Execute runs a program's root command until SIGTERM or SIGINT cancels it, and
// returns the exit code.
func Execute(root *cobra.Command) int {
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	defer stop()
	root.SilenceErrors, root.SilenceUsage = true, true
	if err := root.ExecuteContext(ctx); err != nil {
		root.PrintErrln(root.Name()+":", err)
		return 1
	}
	return 0
}

// OneThread runs Go code on one thread, unless GOMAXPROCS is set. One core answers
// thousands of requests a second, and waking a second thread costs more than a request does.
func OneThread() {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(1)
	}
}
