package webhook_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

func TestBadReviewsGetClearErrors(t *testing.T) {
	s := newScope(t)
	w := s.replica("--verbosity=debug")
	const secret = "hunter2"
	for name, c := range map[string]struct {
		contentType, body string
		status            int
		says              string
	}{
		"empty":         {"application/json", "", 400, "not JSON"},
		"cut short":     {"application/json", `{"request":{"uid":"` + secret, 400, "not JSON"},
		"no request":    {"application/json", `{"apiVersion":"admission.k8s.io/v1"}`, 400, "request.uid is missing"},
		"another API":   {"application/json", `{"apiVersion":"v1","request":{"uid":"u"}}`, 400, "not an AdmissionReview"},
		"deeply nested": {"application/json", strings.Repeat("[", 100_000) + strings.Repeat("]", 100_000), 400, "nested deeper than 10,000"},
		"many values":   {"application/json", "[" + strings.Repeat("0,", 1_000_000) + "0]", 400, "request.uid is missing"},
		"YAML":          {"application/yaml", "request: {}", 415, "must be application/json"},
	} {
		status, text, err := send(w, c.contentType, strings.NewReader(c.body))
		if err != nil || status != c.status || !strings.Contains(text, c.says) || strings.Contains(text, secret) {
			t.Errorf("%s: %d %q, %v", name, status, text, err)
		}
	}
	// These are answered before they are sent in full, so only their start is sent.
	for want, request := range map[string]string{
		"413": "POST /mutate HTTP/1.1\r\nHost: w\r\nContent-Type: application/json\r\nContent-Length: 8388609\r\n\r\n",
		"431": "POST /mutate HTTP/1.1\r\nHost: w\r\nX: " + strings.Repeat("x", 24<<10),
		"405": "GET /mutate HTTP/1.1\r\nHost: w\r\n\r\n",
	} {
		conn := ok(dial(w))(t)
		ok(io.WriteString(conn, request))(t)
		line := make([]byte, len("HTTP/1.1 200"))
		ok(io.ReadFull(conn, line))(t)
		if conn.Close(); string(line) != "HTTP/1.1 "+want {
			t.Errorf("got %s, want %s", line, want)
		}
	}
	if strings.Contains(w.Logs(), secret) {
		t.Error("the log quotes a review")
	}

	namespace := s.namespace("podcreds.io/late-binding", "true")
	s.Account(namespace, "app", nil)
	large := stack.NewPod(namespace, "large", "app")
	for i := range 100 {
		large.Spec.Containers[0].Env = append(large.Spec.Containers[0].Env, corev1.EnvVar{Name: fmt.Sprint("V", i), Value: strings.Repeat("v", 10_000)})
	}
	large.Spec.Containers[0].Args = []string{strings.Repeat("x,", 160_000)}
	wantRule(t, ok(dryRun(t.Context(), shared, large))(t), "late-binding")
}

func address(w *stack.Webhook) string {
	parsed, _ := url.Parse(w.URL)
	return parsed.Host
}

func dial(w *stack.Webhook) (net.Conn, error) {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(shared.CA)
	return tls.Dial("tcp", address(w), &tls.Config{RootCAs: roots})
}

// memoryCap is the chart's memory limit for the webhook.
const memoryCap = 512 << 20

func TestFloodsStayUnderAMemoryCap(t *testing.T) {
	s := newScope(t)
	o := options()
	o.Binary = ok(tools.BuildStatic(t.Context(), "./cmd/podcreds-webhook"))(t)
	w := s.Webhook(o)
	s.register(w.Configuration())
	namespace := s.namespace("podcreds.io/late-binding", "true")
	s.Account(namespace, "app", nil)

	var idle []net.Conn
	for range 1200 {
		conn := ok(net.Dial("tcp", address(w)))(t)
		defer conn.Close()
		idle = append(idle, conn)
	}
	wantRule(t, s.Pod(stack.NewPod(namespace, "beside-idle-connections", "app")), "late-binding")
	s.Succeed(idle[0].SetReadDeadline(time.Now().Add(wait.Deadline)))
	if _, err := idle[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) && !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("the oldest idle connection: %v", err)
	}

	// Variables cost the most for their size, and nesting takes stack.
	variables := func(size int) string {
		return `{"request":{"object":{"metadata":{},"spec":{"containers":[{"env":[` + strings.Repeat(`{"name":"no_proxy"},`, size/20) + `{}]}]}}}}`
	}
	dense, largest, deep := variables(128_000), variables(8_000_000), strings.Repeat("[", 20_000)
	var group errgroup.Group
	for i := range 100 {
		group.Go(func() error {
			body := []string{dense, deep}[i%2]
			if i%20 == 0 {
				body = largest
			}
			// A large review that gets no turn may find its connection closed.
			if status, text, err := send(w, "application/json", strings.NewReader(body)); err == nil && status != 400 && status != 503 {
				return fmt.Errorf("%d %s", status, text)
			}
			return nil
		})
	}
	s.Succeed(group.Wait())
	wantRule(t, s.Pod(stack.NewPod(namespace, "after-the-flood", "app")), "late-binding")
	resident := s.Metrics(w.Program).Sum("process_resident_memory_bytes")
	t.Logf("resident after the flood: %.0f MiB", resident/(1<<20))
	if resident > memoryCap {
		t.Errorf("that is more than %d MiB", memoryCap>>20)
	}
}

func TestSIGTERMAnswersOpenReviews(t *testing.T) {
	s := newScope(t)
	w := s.replica()
	w.Link.StallWatches()
	namespace := s.namespace()
	const open = 50
	arrived, release := make(chan struct{}, open), make(chan struct{})
	w.Link.Intercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.Contains(r.URL.Path, "/serviceaccounts/") {
			arrived <- struct{}{}
			<-release
		}
		return false
	})
	for i := range open {
		s.Account(namespace, fmt.Sprint("app-", i), stack.IRSA("app"))
	}
	var group errgroup.Group
	for i := range open {
		group.Go(func() error {
			return wantRuleOrWarning(t.Context(), shared, stack.NewPod(namespace, fmt.Sprint("app-", i), fmt.Sprint("app-", i)), "irsa")
		})
	}
	wait.For(t, "the reviews to be open", func() error {
		if len(arrived) < open {
			return fmt.Errorf("%d are", len(arrived))
		}
		return nil
	})
	w.Signal(syscall.SIGTERM)
	wait.For(t, "the port to close", func() error {
		conn, err := net.Dial("tcp", address(w))
		if err == nil {
			return errors.Join(errors.New("it is open"), conn.Close())
		}
		return nil
	})
	close(release)
	s.Succeed(group.Wait())
	s.Succeed(w.Wait(t.Context()))
}

func TestShutdownDelayKeepsAdmitting(t *testing.T) {
	s := newScope(t)
	w := s.replica("--shutdown-delay=1h")
	namespace := s.namespace("podcreds.io/late-binding", "true")
	s.Account(namespace, "app", nil)
	w.Signal(syscall.SIGTERM)
	wait.For(t, "readiness to end", func() error {
		if err := w.Ready(t.Context()); err == nil || !strings.Contains(err.Error(), "shutting down") {
			return errors.Join(errors.New("not yet"), err)
		}
		return nil
	})
	wantRule(t, s.Pod(stack.NewPod(namespace, "app", "app")), "late-binding")
	response := ok(w.HTTP.Get(strings.Replace(w.URL, "/mutate", "/healthz", 1)))(t) //nolint:bodyclose // It is closed below.
	if response.Body.Close(); !response.Close {
		t.Error("a draining replica keeps its connections")
	}
}

func TestWrongSettingsAreNamedTogether(t *testing.T) {
	t.Parallel()
	problems := map[string]string{
		"--port=http":                                    "--port",
		"--late-binding=some":                            "want labelled or all",
		"--cluster-name=arn:aws:eks:x":                   "not its ARN",
		"--container-credentials-full-uri=1.2.3.4":       "--container-credentials-full-uri",
		"--container-credentials-token-volume-name=a_b":  "--container-credentials-token-volume-name",
		"--container-credentials-token-path=../x":        "--container-credentials-token-path",
		"--token-mount-path=relative":                    "--token-mount-path",
		"--repair-accounts=aws-node":                     "want namespace/account",
		"--eks-qps=NaN":                                  "--eks-qps",
		"--in-cluster=false":                             "--tls-cert and --tls-key",
		"--tls-cert=" + t.TempDir() + "/none":            "no such file",
		"--tls-min-version=1.0":                          "want 1.2 or 1.3",
		"--watch-container-credentials-config=/dev/zero": "larger than 8 MiB",
		"--service-account-lookup-grace-period=100ms":    "use --lookup-timeout",
		"--enable-debugging-handlers":                    "podcreds explain",
		"--resync-period=1m":                             "--resync-period is not supported",
		"--log_dir=/logs":                                "use --verbosity",
		"false":                                          `"false" is not a flag`,
	}
	cmd := exec.CommandContext(t.Context(), tools.Binary(t, "./cmd/podcreds-webhook"), slices.Sorted(maps.Keys(problems))...)
	cmd.Env = []string{"AWS_EC2_METADATA_DISABLED=true", "PODCREDS_MIRROR_INTERVAL=5"}
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("it ends with %v", err)
	}
	for _, want := range append(slices.Collect(maps.Values(problems)), "PODCREDS_MIRROR_INTERVAL", "no cluster is configured") {
		if !strings.Contains(string(output), want) {
			t.Errorf("no %q in:\n%s", want, output)
		}
	}
}
