package cli_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"podcreds.io/podcreds/internal/wiring"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
)

// skippedPod makes a pod named "app" whose diagnosis needs no waiting, and returns its namespace.
func skippedPod(t *testing.T) string {
	t.Helper()
	must := shared.For(t)
	ns := must.Namespace(nil)
	must.Account(ns, "app", nil)
	pod := stack.NewPod(ns, "app", "app")
	pod.Labels = map[string]string{wiring.SkipLabel: "false"}
	must.Pod(pod)
	return ns
}

// withContext returns a kubeconfig that has a second context, "team", in the namespace.
func withContext(t *testing.T, namespace string) string {
	t.Helper()
	config, err := clientcmd.LoadFromFile(shared.Kubeconfig)
	shared.For(t).Succeed(err)
	current := config.Contexts[config.CurrentContext]
	config.Contexts["team"] = &api.Context{Cluster: current.Cluster, AuthInfo: current.AuthInfo, Namespace: namespace}
	path := filepath.Join(t.TempDir(), "my config")
	shared.For(t).Succeed(clientcmd.WriteToFile(*config, path))
	return path
}

func TestVersionNeedsNoCluster(t *testing.T) {
	t.Parallel()
	run(t, nil, binary(t), "version").want(t, 0, "dev\n")
	if got := decode[map[string]string](t, run(t, nil, binary(t), "version", "-o", "json")); got["version"] != "dev" {
		t.Errorf("got %v", got)
	}
}

func TestBadUsageIsNamed(t *testing.T) {
	t.Parallel()
	for args, text := range map[string]string{
		"explain":                     "name one object",
		"explain pod a b":             "name one object",
		"explain deploy/":             "name one object",
		"explain shop/api":            "with -n for the namespace",
		"explain deploy.batch/api":    "cannot explain",
		"explain a_b":                 "cannot be the name of a pod",
		"explain a --limit 0":         "--limit",
		"explain a -n ../x":           "cannot be the name of a namespace",
		"explain absent":              "there is no pod absent in namespace default",
		"explain sa/absent":           "there is no serviceaccount absent",
		"explain cj absent":           "there is no cronjob absent",
		"status extra":                "unknown command",
		"status -o yaml":              "want text or json",
		"status --context nowhere":    `"nowhere"`,
		"status --kubeconfig missing": "missing",
		"status --request-timeout x":  "timeout",
		"staus":                       "Did you mean this?",
	} {
		if r := podcreds(t, strings.Fields(args)...); r.matches(2, text) != nil || r.stdout != "" {
			t.Errorf("%s: want only %q on stderr, got %s", args, text, r)
		}
	}
}

func TestKubectlFlags(t *testing.T) {
	t.Parallel()
	ns := skippedPod(t)
	config := withContext(t, ns)
	for _, args := range [][]string{
		{"--kubeconfig", config, "--context", "team", "app"},
		{"--kubeconfig", config, "--namespace", ns, "pod", "app"},
		{"--kubeconfig", config + "\n", "-n", " " + strings.ToUpper(ns) + "\r\n", "Pods/App\n", "-o", " TEXT"},
		{"-s", shared.URL, "--certificate-authority", shared.CertFile, "--token", shared.Token(stack.WebhookUser), "-n", ns, "po/app"},
	} {
		r := run(t, nil, binary(t), append([]string{"explain"}, args...)...).want(t, 1, "Pod "+ns+"/app", "SkipLabel")
		if strings.Contains(r.stdout, shared.Token(stack.WebhookUser)) {
			t.Error("the output holds the user's token")
		}
	}
	shared.For(t).Apply(deployment(ns, "api", "absent"))
	run(t, nil, binary(t), "explain", "--kubeconfig", config, "--context", "team", "deploy/api").
		want(t, 1, "kubectl --kubeconfig '"+config+"' --context team -n "+ns+" create serviceaccount absent")
}

func TestUnreachableClusterIsNamed(t *testing.T) {
	t.Parallel()
	var port int
	shared.For(t).Succeed(process.Ports(&port))
	closed := (&net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port}).String()
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	shared.For(t).Succeed(err)
	defer silent.Close()
	for _, command := range [][]string{{"status"}, {"explain", "app"}} {
		podcreds(t, append(command, "-s", "https://"+closed)...).want(t, 2, "cannot reach the cluster at "+closed, "connection refused")
		podcreds(t, append(command, "-s", "https://"+silent.Addr().String(), "--request-timeout", "200ms")...).want(t, 2, "cannot reach the cluster at "+silent.Addr().String())
		podcreds(t, append(command, "--token", "wrong")...).want(t, 2, "does not accept your credentials")
		run(t, nil, binary(t), command...).want(t, 2, "no cluster is configured")
	}
}

func TestMissingRightsAreNamed(t *testing.T) {
	t.Parallel()
	ns := skippedPod(t)
	podcreds(t, "explain", "-n", ns, "app", "--as", "nobody").want(t, 2, "you may not get pods in namespace "+ns)
	podcreds(t, "explain", "-n", ns, "deploy/api", "--as", "nobody").want(t, 2, "you may not get deployments.apps in namespace "+ns)
	r := podcreds(t, "status", "--as", "nobody").want(t, 3, "you may not get mutatingwebhookconfigurations", "you may not list pods", "you may not list nodes")
	if strings.Contains(r.stdout, "not installed") {
		t.Errorf("a missing right is taken for a missing install: %s", r)
	}
	podcreds(t, "status", "-n", ns, "--as", tenant(t, ns)).want(t, 3, "you may not list mirroredassociations.podcreds.io", "dependents    no pods")
}

func TestColourOnlyOnATerminalWithoutNoColor(t *testing.T) {
	t.Parallel()
	ns := skippedPod(t)
	line := binary(t) + " explain app -n " + ns
	for _, test := range []struct {
		env, command string
		coloured     bool
	}{
		{"NO_COLOR=", line, true}, {"NO_COLOR=1", line, false}, {"TERM=dumb", line, false},
		{"NO_COLOR=", line + " | cat", false}, {"NO_COLOR=", line + " -o json", false},
	} {
		env := []string{"KUBECONFIG=" + shared.Kubeconfig, "PATH=" + os.Getenv("PATH"), "TERM=xterm", test.env}
		r := run(t, env, tools.Path(t, "script"), "--quiet", "--command", test.command, os.DevNull)
		if !strings.Contains(r.stdout, "SkipLabel") || strings.Contains(r.stdout, "\x1b[") != test.coloured {
			t.Errorf("%+v: %q", test, r)
		}
	}
}

func TestCompletion(t *testing.T) {
	t.Parallel()
	ns := skippedPod(t)
	shared.For(t).Apply(deployment(ns, "api", "app"))
	for line, want := range map[string]string{
		"ex":                                  "explain\t",
		"explain -n " + ns + " a":             "app\n:4",
		"explain -n " + ns + " dep":           "deployment/\n:6",
		"explain -n " + ns + " deploy/":       "deploy/api\n:4",
		"explain -n " + ns + " sa a":          "app\n:4",
		"explain --as nobody -n " + ns + " a": ":4",
		"status -n kube-sy":                   "kube-system\n:4",
		"status -o j":                         "text\njson\n:4",
	} {
		if r := podcreds(t, strings.Fields("__complete "+line)...); !strings.HasPrefix(r.stdout, want) {
			t.Errorf("%s: want %q, got %q", line, want, r.stdout)
		}
	}
	podcreds(t, "__complete", "status", "--kubeconfig", withContext(t, ns), "--context", "te").want(t, 0, "team\n")
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		podcreds(t, "completion", shell).want(t, 0, "__complete")
	}
}
