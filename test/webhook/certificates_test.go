package webhook_test

import (
	"bytes"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	registrationv1 "k8s.io/api/admissionregistration/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

const (
	expiry  = "podcreds_certificate_expiry_timestamp_seconds"
	problem = "podcreds_certificate_problem"
)

// issuers are replicas that share a Secret, behind one configuration that has a
// fail-closed entry for each. A pod is admitted only if every one is trusted.
type issuers struct {
	scope
	home, configuration, pods string
	replicas                  []*stack.Webhook
}

func startIssuers(t *testing.T, replicas int, stored func(home string) map[string][]byte) issuers {
	s := newScope(t)
	i := issuers{scope: s, home: s.Namespace(nil), configuration: "podcreds-" + s.name, pods: s.namespace("podcreds.io/late-binding", "true")}
	s.Account(i.pods, "app", nil)
	c := &registrationv1.MutatingWebhookConfiguration{ObjectMeta: metav1.ObjectMeta{Name: "podcreds"}}
	token := i.tokenThatCannotCreate()
	for n := range replicas {
		o := options("--in-cluster=true", "--tls-cert=", "--repair=false", "--namespace="+i.home, "--webhook-config="+i.configuration)
		o.NoEKS, o.NoWait, o.Before = true, true, func(p *stack.Program) {
			s.Succeed(shared.WriteKubeconfig(p.Kubeconfig, p.Link.URL, token))
			p.Link.Hang()
		}
		w := s.Webhook(o)
		entry := w.Configuration().Webhooks[0]
		entry.Name, entry.ClientConfig.CABundle, entry.FailurePolicy = fmt.Sprint("r", n, ".podcreds.io"), nil, new(registrationv1.Fail)
		i.replicas, c.Webhooks = append(i.replicas, w), append(c.Webhooks, entry)
	}
	s.register(c)
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "podcreds-webhook-tls"}, Data: stored(i.home)}
	ok(shared.Client.CoreV1().Secrets(i.home).Create(t.Context(), secret, metav1.CreateOptions{}))(t)
	// Each has asked for the configuration, and all get their answers at once.
	for _, w := range i.replicas {
		wait.For(t, "a first request", func() error { return errorIf(len(w.Link.Requests()) == 0, "none yet") })
	}
	for _, w := range i.replicas {
		w.Link.Heal()
	}
	for _, w := range i.replicas {
		s.Succeed(w.Await(t.Context(), func() error { return w.Ready(t.Context()) }))
	}
	awaitRule(t, shared, i.pods, "app", "late-binding")
	return i
}

// tokenThatCannotCreate stands for the chart's service account, which may not create a Secret.
func (i issuers) tokenThatCannotCreate() string {
	ctx, meta, all := i.t.Context(), metav1.ObjectMeta{Name: i.name}, []string{"*"}
	i.Account(i.home, "webhook", nil)
	ok(shared.Client.RbacV1().ClusterRoles().Create(ctx, &rbacv1.ClusterRole{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{
		{APIGroups: all, Resources: all, Verbs: []string{"get", "list", "watch", "update", "patch"}},
	}}, metav1.CreateOptions{}))(i.t)
	ok(shared.Client.RbacV1().ClusterRoleBindings().Create(ctx, &rbacv1.ClusterRoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: meta.Name},
		Subjects: []rbacv1.Subject{{Kind: "ServiceAccount", Namespace: i.home, Name: "webhook"}},
	}, metav1.CreateOptions{}))(i.t)
	return ok(shared.Client.CoreV1().ServiceAccounts(i.home).CreateToken(ctx, "webhook", &authenticationv1.TokenRequest{}, metav1.CreateOptions{}))(i.t).Status.Token
}

func (i issuers) entries() []registrationv1.MutatingWebhook {
	return ok(shared.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Get(i.t.Context(), i.configuration, metav1.GetOptions{}))(i.t).Webhooks
}

func (i issuers) patch(operations string) {
	ok(shared.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().
		Patch(i.t.Context(), i.configuration, types.JSONPatchType, []byte(operations), metav1.PatchOptions{FieldManager: "other-injector"}))(i.t)
}

func errorIf(wrong bool, text string) error {
	if wrong {
		return errors.New(text)
	}
	return nil
}

func (i issuers) secret() map[string][]byte {
	return ok(shared.Client.CoreV1().Secrets(i.home).Get(i.t.Context(), "podcreds-webhook-tls", metav1.GetOptions{}))(i.t).Data
}

func (i issuers) awaitBundle(authorities int) {
	i.t.Helper()
	wait.For(i.t, "the caBundle", func() error {
		want := i.secret()["ca.crt"]
		for _, entry := range i.entries() {
			if got := entry.ClientConfig.CABundle; !bytes.Equal(got, want) || bytes.Count(got, []byte("BEGIN")) != authorities {
				return fmt.Errorf("%s has %q", entry.Name, got)
			}
		}
		return nil
	})
}

// handshake verifies a replica on a new connection, which the API server seldom makes.
func handshake(w *stack.Webhook, bundle []byte) error {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	conn, err := tls.Dial("tcp", address(w), &tls.Config{RootCAs: roots})
	if err != nil {
		return err
	}
	return conn.Close()
}

// underLoad fails if a pod is missed or refused while the change runs.
func (i issuers) underLoad(change func()) {
	i.t.Helper()
	ctx, stop := context.WithCancel(i.t.Context())
	defer stop()
	var group errgroup.Group
	pods := 0
	group.Go(func() error {
		// The last pod comes after the change.
		for running := true; running; pods++ {
			running = wait.Sleep(ctx, 100*time.Millisecond) == nil
			pod, err := dryRun(i.t.Context(), shared, stack.NewPod(i.pods, "app", "app"))
			if err != nil || ruleOf(pod) != "late-binding" {
				return errors.Join(errors.New("a pod was missed"), err)
			}
		}
		return nil
	})
	change()
	stop()
	i.Succeed(group.Wait())
	i.t.Logf("%d pods, none missed", pods)
}

func TestReplicasRaceForOneCertificate(t *testing.T) {
	i := startIssuers(t, 3, func(string) map[string][]byte { return nil })
	i.awaitBundle(1)
	first := i.secret()
	for _, w := range i.replicas {
		i.Succeed(handshake(w, first["ca.crt"]))
	}

	i.patch(`[{"op":"add","path":"/webhooks/1/clientConfig/caBundle","value":"eA=="},{"op":"remove","path":"/webhooks/2/clientConfig/caBundle"}]`)
	i.awaitBundle(1)
	i.Succeed(i.replicas[0].Restart(t.Context()))
	if !bytes.Equal(i.secret()["tls.crt"], first["tls.crt"]) {
		t.Error("a repair or a restart replaced the certificate")
	}
	// An API server that has loaded the repaired bundle has passed the broken one.
	awaitRule(t, shared, i.pods, "app", "late-binding")

	i.underLoad(func() {
		ok(shared.Client.CoreV1().Secrets(i.home).Patch(t.Context(), "podcreds-webhook-tls", types.MergePatchType, []byte(`{"data":null}`), metav1.PatchOptions{}))(t)
		i.awaitBundle(2)
		chain := i.secret()["tls.crt"]
		for _, w := range i.replicas {
			wait.For(t, "the new certificate", func() error { return handshake(w, chain) })
		}
	})
}

func TestReplicasOutliveTheirSecret(t *testing.T) {
	i := startIssuers(t, 2, func(string) map[string][]byte { return nil })
	secrets := shared.Client.CoreV1().Secrets(i.home)
	await := func(missing float64, authorities int) {
		wait.For(t, "each replica's CA", func() error {
			return errorIf(bytes.Count(i.entries()[0].ClientConfig.CABundle, []byte("BEGIN")) != authorities, "one is missing")
		})
		for _, w := range i.replicas {
			awaitMetric(t, w, missing, problem, "problem=SecretMissing")
		}
		for _, w := range i.replicas {
			wait.For(t, "a trusted certificate", func() error { return handshake(w, i.entries()[0].ClientConfig.CABundle) })
		}
	}
	i.underLoad(func() {
		i.Succeed(secrets.Delete(t.Context(), "podcreds-webhook-tls", metav1.DeleteOptions{}))
		await(1, 3)
	})
	for _, w := range i.replicas {
		i.Succeed(w.Restart(t.Context()))
	}
	await(1, 5)
	awaitRule(t, shared, i.pods, "app", "late-binding")

	i.underLoad(func() {
		ok(secrets.Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "podcreds-webhook-tls"}}, metav1.CreateOptions{}))(t)
		await(0, 5)
		i.awaitBundle(5)
	})
}

func TestNoSilentFightOverTheBundle(t *testing.T) {
	i := startIssuers(t, 1, func(string) map[string][]byte { return nil })
	w := i.replicas[0]
	i.patch(`[{"op":"replace","path":"/webhooks/0/clientConfig","value":{"caBundle":"eA==","service":{"namespace":"second","name":"podcreds-webhook"}}}]`)
	awaitMetric(t, w, 1, problem, "problem=OtherInstall")
	awaitLog(t, w, "calls the Service second/podcreds-webhook")
	if err := w.Ready(t.Context()); err == nil || !strings.Contains(err.Error(), "only one install") {
		t.Errorf("the replaced install's readiness: %v", err)
	}
	if got := i.entries()[0].ClientConfig.CABundle; string(got) != "x" {
		t.Errorf("the other install's caBundle became %q", got)
	}

	for range 6 {
		i.patch(fmt.Sprintf(`[{"op":"replace","path":"/webhooks/0/clientConfig","value":{"caBundle":"eA==","url":%q}}]`, w.URL))
		i.awaitBundle(1)
	}
	awaitMetric(t, w, 1, problem, "problem=BundleContested")
	awaitLog(t, w, `"writers":["other-injector"]`)
	i.Succeed(w.Ready(t.Context()))
}

func TestRotationMissesNoPod(t *testing.T) {
	var first []byte
	var expires float64
	// The stored certificate is 10 s short of two thirds of its 3 hours.
	i := startIssuers(t, 2, func(home string) map[string][]byte {
		due := time.Now().Add(10 * time.Second)
		template := &x509.Certificate{
			NotBefore: due.Add(-3 * time.Hour), NotAfter: due.Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
			DNSNames: []string{"podcreds-webhook." + home + ".svc"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		}
		key := ok(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
		first = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ok(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)})
		expires = float64(template.NotAfter.Unix())
		return map[string][]byte{"tls.crt": first, "ca.crt": first, "tls.key": ok(keyutil.MarshalPrivateKeyToPEM(key))(t)}
	})
	i.underLoad(func() {
		i.awaitBundle(2)
		chain := i.secret()["tls.crt"]
		for _, w := range i.replicas {
			wait.For(t, "the new certificate", func() error { return handshake(w, chain) })
			if handshake(w, first) == nil || i.Metrics(w.Program).Sum(expiry) <= expires {
				t.Error("the CA or the expiry did not change")
			}
		}
	})
}

func TestCertificateFilesAreReloaded(t *testing.T) {
	s := newScope(t)
	dir := t.TempDir()
	cert, key := filepath.Join(dir, "tls.crt"), filepath.Join(dir, "tls.key")
	s.Succeed(errors.Join(os.WriteFile(cert, ok(os.ReadFile(shared.CertFile))(t), 0o600), os.WriteFile(key, ok(os.ReadFile(shared.KeyFile))(t), 0o600)))
	w := s.Webhook(options("--tls-cert="+cert, "--tls-key="+key))
	nextCert, nextKey, err := certutil.GenerateSelfSignedCertKey("127.0.0.1", nil, nil)
	s.Succeed(errors.Join(err, os.WriteFile(cert, nextCert, 0o600)))
	awaitLog(t, w, "keeping its last good content")
	s.Succeed(handshake(w, shared.CA))
	s.Succeed(os.WriteFile(key, nextKey, 0o600))
	wait.For(t, "the new certificate", func() error { return handshake(w, nextCert) })
}
