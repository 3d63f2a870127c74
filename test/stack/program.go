package stack

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/tools"
)

// Options vary a program. The default flags are those that the AWS programs
// share with ours, and the rest go into PODCREDS_ variables, so Binary alone
// swaps one of theirs in.
type Options struct {
	// Binary replaces the one built from this checkout.
	Binary string
	// Flags, as --name=value, are added to the defaults and replace those of the same name.
	Flags []string
	// Env is added to the default environment, and outranks it.
	Env []string
	// Node is an agent's node. The default is Node.
	Node string
	// User is whom the program logs in as: controlplane.Admin or one of its Config.Users.
	User string
	// NoEKS leaves out the cluster name and the program's own AWS identity.
	NoEKS bool
	// Direct connects the program straight to the API server, past its Link.
	Direct bool
	// NoWait returns without waiting for readiness.
	NoWait bool
	// Before runs just before the first start, for example to take the Link down.
	Before func(*Program)
}

// Program is an agent or a webhook. After Kill or Stop, Restart brings it back
// with the same ports and files.
type Program struct {
	*process.Process
	Name string
	// Dir holds its log, its kubeconfig and its state.
	Dir        string
	Kubeconfig string
	// Link is its path to the API server.
	Link *Link
	// ProbeURL and MetricsURL have no path.
	ProbeURL, MetricsURL string

	ready func(context.Context) error
}

func (s *Stack) newProgram(kind, user string, o Options) (*Program, error) {
	dir, err := s.mkdir(kind)
	if err != nil {
		return nil, err
	}
	p := &Program{Name: filepath.Base(dir), Dir: dir, Kubeconfig: filepath.Join(dir, "kubeconfig")}
	if p.Link, err = s.NewLink(); err != nil {
		return nil, err
	}
	server := p.Link.URL
	if o.Direct {
		server = s.URL
	}
	p.Process = &process.Process{
		LogFile: filepath.Join(dir, "log"),
		Env:     append(s.AWSEnv(), "HOME="+dir, "KUBECONFIG="+p.Kubeconfig, "POD_NAMESPACE="+Namespace, "POD_NAME="+p.Name),
	}
	return p, s.WriteKubeconfig(p.Kubeconfig, server, s.Token(user))
}

func (s *Stack) launch(ctx context.Context, p *Program, pkg string, args []string, o Options) (err error) {
	if o.Binary == "" {
		if o.Binary, err = tools.Build(ctx, pkg); err != nil {
			return err
		}
	}
	args = slices.DeleteFunc(args, func(arg string) bool {
		name, _, _ := strings.Cut(arg, "=")
		return slices.ContainsFunc(o.Flags, func(flag string) bool { return strings.HasPrefix(flag, name+"=") })
	})
	p.Argv, p.Env = slices.Concat([]string{o.Binary}, args, o.Flags), append(p.Env, o.Env...)
	s.mu.Lock()
	s.programs = append(s.programs, p)
	s.mu.Unlock()
	if o.Before != nil {
		o.Before(p)
	}
	if o.NoWait {
		return p.Start()
	}
	return p.Restart(ctx)
}

// Restart kills the program if it is running, starts it, and waits until it is ready.
func (p *Program) Restart(ctx context.Context) error {
	p.Kill()
	if err := p.Start(); err != nil {
		return err
	}
	return p.Await(ctx, func() error { return p.Ready(ctx) })
}

// Ready asks the program's readiness probe once.
func (p *Program) Ready(ctx context.Context) error { return p.ready(ctx) }

var crashPattern = regexp.MustCompile(`(?m)WARNING: DATA RACE|^panic: |^fatal error: |http: panic serving`)

func (p *Program) crash() error {
	logs := p.Logs()
	if at := crashPattern.FindStringIndex(logs); at != nil {
		return fmt.Errorf("%s crashed or raced:\n%.6000s", p.Name, logs[at[0]:])
	}
	return nil
}

// oneShot keeps no connections, so that a restart of the program leaves none stale.
var oneShot = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// Get fetches a URL. Any status but 200 is an error.
func Get(ctx context.Context, url string) (string, error) {
	return get(ctx, oneShot, url)
}

func get(ctx context.Context, client *http.Client, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	response, err := client.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("GET %s: %s: %s", url, response.Status, body)
	}
	return string(body), err
}

func loopbackURL(port int) string { return fmt.Sprintf("http://127.0.0.1:%d", port) }
