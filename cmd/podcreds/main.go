// Command podcreds explains how pods get their AWS credentials. Installed as kubectl-podcreds, it is a kubectl plugin.
package main

import (
	"context"
	"os"

	"podcreds.io/podcreds/cli"
)

func main() { os.Exit(cli.Run(context.Background(), os.Args, os.Stdout, os.Stderr)) }
