package webhook

import (
	"errors"
	"fmt"

	"github.com/spf13/pflag"

	"podcreds.io/podcreds/internal/settings"
	"podcreds.io/podcreds/internal/wiring"
)

// retiredFlag is a flag of the AWS webhook that has no meaning here.
type retiredFlag struct{ name, instead string }

func retiredFlags() []retiredFlag {
	retired := []retiredFlag{
		{"service-account-lookup-grace-period", "a service account that is not cached is read at once; use --lookup-timeout"},
		{"resync-period", "watches need no resync; remove it, and see --mirror-interval for EKS associations"},
		{"enable-debugging-handlers", "use `podcreds explain` and `podcreds status`"},
	}
	for _, name := range []string{
		"add_dir_header", "alsologtostderr", "alsologtostderrthreshold", "legacy_stderr_threshold_behavior",
		"log_backtrace_at", "log_dir", "log_file", "log_file_max_size",
		"one_output", "skip_headers", "skip_log_headers", "stderrthreshold", "vmodule",
	} {
		retired = append(retired, retiredFlag{name, "logs are JSON on standard error; use --verbosity"})
	}
	return retired
}

// addRetiredFlags also adds the two logging flags that do carry over.
func addRetiredFlags(f *pflag.FlagSet, verbosity *settings.Verbosity) {
	for _, retired := range retiredFlags() {
		f.String(retired.name, "", "")
		// The flag parses with or without a value, so that its error can be the helpful one.
		f.Lookup(retired.name).NoOptDefVal = "true"
		f.Lookup(retired.name).Hidden = true
	}
	f.Bool("logtostderr", true, "")
	f.Var(verbosity, "v", "")
	f.Lookup("logtostderr").Hidden, f.Lookup("v").Hidden = true, true
}

func checkRetiredFlags(f *pflag.FlagSet) error {
	var problems []error
	for _, retired := range retiredFlags() {
		if f.Changed(retired.name) {
			problems = append(problems, fmt.Errorf("--%s is not supported: %s", retired.name, retired.instead))
		}
	}
	if wiring.ParseToggle(f.Lookup("logtostderr").Value.String()) == wiring.Off {
		problems = append(problems, errors.New("--logtostderr=false is not supported: logs always go to standard error; use --verbosity"))
	}
	for _, argument := range f.Args() {
		problems = append(problems, fmt.Errorf("%q is not a flag; write a boolean flag's value as --flag=false", argument))
	}
	return errors.Join(problems...)
}
