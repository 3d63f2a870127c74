// Command podcreds-webhook wires pods for AWS credentials as they are admitted.
package main

import (
	"os"

	"podcreds.io/podcreds/internal/program"
	"podcreds.io/podcreds/webhook"
)

func main() {
	program.OneThread()
	os.Exit(program.Execute(webhook.Command()))
}
