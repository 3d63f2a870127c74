// Command podcreds-webhook wires pods for AWS credentials as they are admitted.
package main

import (
	"os"

	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/webhook"
)

func main() {
	settings.OneThread()
	os.Exit(settings.Execute(webhook.Command()))
}
