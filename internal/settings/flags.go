// Package settings gives every podcreds program the same way of taking its
// settings: flags or PODCREDS_ variables, forgiving of stray white space, with
// all problems reported together.
package settings

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Variable returns the environment variable that stands for a flag.
func Variable(flag string) string {
	return "PODCREDS_" + strings.ToUpper(strings.NewReplacer("-", "_", ".", "_").Replace(flag))
}

// Env returns an environment variable without the white space around it.
func Env(name string) string {
	return strings.TrimSpace(os.Getenv(name))
}

// Bind takes over the flags that cmd has so far. Before cmd runs, each one that
// the command line left alone is read from its variable, and validate, if any,
// is called. Unreadable values and whatever validate finds become one error.
func Bind(cmd *cobra.Command, validate func() error) {
	var problems []error
	var bound []*pflag.Flag
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Value = &forgiving{Value: flag.Value, source: "--" + flag.Name, problems: &problems}
		if flag.Name != "version" {
			bound = append(bound, flag)
		}
	})
	cmd.PreRunE = func(*cobra.Command, []string) error {
		for _, flag := range bound {
			name := Variable(flag.Name)
			if value, ok := flag.Value.(*forgiving); ok && !flag.Changed && Env(name) != "" {
				value.source = name
				value.take(Env(name))
				flag.Changed = true
			}
		}
		if validate != nil {
			problems = append(problems, validate())
		}
		if err := errors.Join(problems...); err != nil {
			return fmt.Errorf("wrong settings:\n  %s", strings.ReplaceAll(err.Error(), "\n", "\n  "))
		}
		return nil
	}
}

// forgiving cleans a value before its flag parses it, and records a failure so
// that parsing goes on to the other flags.
type forgiving struct {
	pflag.Value
	source   string
	problems *[]error
}

func (f *forgiving) Set(text string) error {
	f.take(text)
	return nil
}

func (f *forgiving) take(text string) {
	text = strings.TrimSpace(text)
	kind := f.Type()
	switch kind {
	case "bool", "duration":
		text = strings.ToLower(text)
	case "stringSlice":
		text = strings.Join(List(text), ",")
	}
	before := f.String()
	err := f.Value.Set(text)
	if err == nil {
		return
	}
	if want := wanted(kind); want != "" {
		// pflag zeroes these on failure, which validate would report a second time.
		_ = f.Value.Set(before)
		err = errors.New("want " + want)
	}
	*f.problems = append(*f.problems, fmt.Errorf("%s: cannot use %q: %w", f.source, text, err))
}

func wanted(kind string) string {
	switch kind {
	case "bool":
		return "true or false"
	case "duration":
		return "a duration with its unit, such as 30s or 3h"
	case "uint16":
		return "a number from 0 to 65535"
	case "int", "int32", "int64":
		return "a whole number"
	case "float64":
		return "a number"
	}
	return ""
}

// List splits text at commas and white space, and drops empty items.
func List(text string) []string {
	return strings.Fields(strings.ReplaceAll(text, ",", " "))
}
