package main

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"podcreds.io/podcreds/test/awsemu"
)

const (
	// controlVariable holds the URL of the running playground's emulator.
	controlVariable = "PODCREDS_PLAYGROUND"
	faultPath       = "/playground/"
)

// needPlayground keeps a command from acting on whichever cluster the user's shell points at.
func needPlayground(*cobra.Command, []string) error {
	if os.Getenv(controlVariable) == "" {
		return errors.New("first source the file that `make playground` names")
	}
	return nil
}

// faultCommand sends its words to the running playground, which reads them.
func faultCommand(name, words, short string) *cobra.Command {
	return &cobra.Command{
		Use: name + " " + words, Short: short, Args: cobra.MinimumNArgs(1), PreRunE: needPlayground,
		RunE: func(cmd *cobra.Command, args []string) error {
			target := os.Getenv(controlVariable) + faultPath + name + "?" + url.Values{"word": args}.Encode()
			request, err := http.NewRequestWithContext(cmd.Context(), http.MethodPost, target, http.NoBody)
			if err != nil {
				return err
			}
			response, err := http.DefaultClient.Do(request)
			if err != nil {
				return fmt.Errorf("the playground does not answer: %w", err)
			}
			defer response.Body.Close()
			text, err := io.ReadAll(response.Body)
			if err == nil && response.StatusCode != http.StatusOK {
				err = errors.New(strings.TrimSpace(string(text)))
			}
			return err
		},
	}
}

// faults serves the commands that change the emulator's settings.
type faults struct{ aws *awsemu.Emulator }

func (f faults) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	words := strings.Fields(strings.ToLower(strings.Join(r.URL.Query()["word"], " ")))
	set := map[string]func(*awsemu.Settings, []string) error{"lag": setLag, "outage": setOutage}[r.PathValue("name")]
	err := errors.New("nothing to set")
	if set != nil && len(words) > 0 {
		f.aws.Set(func(s *awsemu.Settings) { err = set(s, words) })
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
	}
}

// setLag replaces every lag.
func setLag(s *awsemu.Settings, words []string) error {
	delay, err := time.ParseDuration(words[0])
	if err != nil || delay < 0 {
		return fmt.Errorf("%q is not a duration, such as 5s or 0", words[0])
	}
	changes := map[string]*awsemu.Lag{"create": &s.CreateLag, "update": &s.UpdateLag, "delete": &s.DeleteLag}
	words, every := words[1:], true
	for _, word := range words {
		if changes[word] != nil {
			every = false
		} else if word != "auth" && word != "list" {
			return fmt.Errorf("%q is none of auth, list, create, update and delete", word)
		}
	}
	// The webhook that EKS runs never learns sooner than the others.
	lag := awsemu.Lag{Webhook: delay}
	if slices.Contains(words, "list") {
		lag.List = delay
	}
	if slices.Contains(words, "auth") || lag.List == 0 {
		lag.Auth = delay
	}
	for name, change := range changes {
		if *change = (awsemu.Lag{}); every || slices.Contains(words, name) {
			*change = lag
		}
	}
	return nil
}

// setOutage leaves only the named services failing.
func setOutage(s *awsemu.Settings, words []string) error {
	services := map[string]*awsemu.Service{"eks-auth": &s.EKSAuth, "eks": &s.EKS, "sts": &s.STS}
	for _, word := range words {
		if services[word] == nil && word != "off" {
			return fmt.Errorf("%q is none of eks-auth, eks, sts and off", word)
		}
	}
	for name, service := range services {
		if service.Outage = awsemu.Up; slices.Contains(words, name) {
			service.Outage = awsemu.Unavailable
		}
	}
	return nil
}
