package stack

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/awsemu/managed"
	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/wait"
)

// Webhook is a running podcreds-webhook, with its certificate from files.
type Webhook struct {
	*Program
	// URL is its /mutate endpoint, and HTTP a client that trusts it.
	URL  string
	HTTP *http.Client

	stack *Stack
}

// StartWebhook starts a replica. The API server calls it only after Register.
func (s *Stack) StartWebhook(ctx context.Context, o Options) (*Webhook, error) {
	p, err := s.newProgram("webhook", cmp.Or(o.User, WebhookUser), o)
	if err != nil {
		return nil, err
	}
	var port, metricsPort int
	if err := process.Ports(&port, &metricsPort); err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(&rest.Config{TLSClientConfig: s.REST.TLSClientConfig})
	if err != nil {
		return nil, err
	}
	address := fmt.Sprintf("127.0.0.1:%d", port)
	w := &Webhook{Program: p, URL: "https://" + address + "/mutate", HTTP: client, stack: s}
	p.ProbeURL, p.MetricsURL = loopbackURL(metricsPort), loopbackURL(metricsPort)
	p.ready = func(ctx context.Context) error {
		_, err := Get(ctx, p.ProbeURL+"/readyz")
		if err != nil && o.Binary != "" && strings.Contains(err.Error(), "404 Not Found") {
			// The AWS webhook has only this probe.
			_, err = get(ctx, client, "https://"+address+"/healthz")
		}
		return err
	}

	p.Env = append(p.Env, "PODCREDS_BIND_ADDRESS=127.0.0.1", "PODCREDS_SHUTDOWN_DELAY=0s")
	if !o.NoEKS {
		p.Env = append(append(p.Env, "PODCREDS_CLUSTER_NAME="+awsemu.Cluster), s.AWS.Login(WebhookRole).Env()...)
	}
	return w, s.launch(ctx, p, "./cmd/podcreds-webhook", []string{
		"--kubeconfig=" + p.Kubeconfig, "--namespace=" + Namespace,
		"--in-cluster=false", "--tls-cert=" + s.CertFile, "--tls-key=" + s.KeyFile,
		fmt.Sprint("--port=", port), fmt.Sprint("--metrics-port=", metricsPort),
		"--aws-default-region=" + awsemu.Region, "--sts-regional-endpoint=true",
		"--container-credentials-full-uri=" + s.AgentURL,
	}, o)
}

// Configuration returns the configuration "podcreds", aimed at this replica. It
// has no selectors, so the webhook itself sees every pod.
func (w *Webhook) Configuration() *registrationv1.MutatingWebhookConfiguration {
	return w.stack.configuration("podcreds", w.URL)
}

// ServeWebhook serves an admission handler of the test's own, and returns its configuration for Register.
func (s *Stack) ServeWebhook(name string, handler http.Handler) (*registrationv1.MutatingWebhookConfiguration, error) {
	server, err := s.serveTLS(handler, nil)
	if err != nil {
		return nil, err
	}
	return s.configuration(name, server.URL), nil
}

// serveTLS serves on loopback with the cluster's certificate, until Close.
func (s *Stack) serveTLS(handler http.Handler, connState func(net.Conn, http.ConnState)) (*httptest.Server, error) {
	certificate, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
	if err != nil {
		return nil, err
	}
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.EnableHTTP2 = &tls.Config{Certificates: []tls.Certificate{certificate}}, true
	server.Config.ErrorLog, server.Config.ConnState = silent, connState
	server.StartTLS()
	s.onClose(func() { _ = server.Config.Close() })
	return server, nil
}

func (s *Stack) configuration(name, url string) *registrationv1.MutatingWebhookConfiguration {
	return &registrationv1.MutatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Webhooks: []registrationv1.MutatingWebhook{{
			Name:         name + ".podcreds.io",
			ClientConfig: registrationv1.WebhookClientConfig{URL: &url, CABundle: s.CA},
			Rules: []registrationv1.RuleWithOperations{{
				Operations: []registrationv1.OperationType{registrationv1.Create},
				Rule:       registrationv1.Rule{APIGroups: []string{""}, APIVersions: []string{"v1"}, Resources: []string{"pods"}},
			}},
			FailurePolicy:           new(registrationv1.Ignore),
			ReinvocationPolicy:      new(registrationv1.IfNeededReinvocationPolicy),
			SideEffects:             new(registrationv1.SideEffectClassNone),
			AdmissionReviewVersions: []string{"v1", "v1beta1"},
			// As in the chart.
			TimeoutSeconds: new(int32(5)),
		}},
	}
}

// Register creates or replaces a configuration, and waits until the API server applies it.
func (s *Stack) Register(ctx context.Context, c *registrationv1.MutatingWebhookConfiguration) error {
	api := s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	old, err := api.Get(ctx, c.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		_, err = api.Create(ctx, c, metav1.CreateOptions{})
	} else if err == nil {
		old.Webhooks = c.Webhooks
		_, err = api.Update(ctx, old, metav1.UpdateOptions{})
	}
	if err != nil {
		return err
	}
	return s.awaitConfigurations(ctx)
}

// Unregister deletes a configuration, and waits until the API server has dropped it.
func (s *Stack) Unregister(ctx context.Context, name string) error {
	if err := s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations().Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return err
	}
	return s.awaitConfigurations(ctx)
}

// awaitConfigurations adds a marker configuration that refuses one ConfigMap.
// The API server learns of configurations in order, so once the marker works all
// earlier changes do, and no webhook under test has seen a probe.
func (s *Stack) awaitConfigurations(ctx context.Context) error {
	name := s.Name("marker")
	marker := s.configuration(name, s.URL+"/no-such-webhook")
	hook := &marker.Webhooks[0]
	hook.Rules[0].Resources, hook.FailurePolicy = []string{"configmaps"}, new(registrationv1.Fail)
	hook.ObjectSelector = &metav1.LabelSelector{MatchLabels: map[string]string{"marker": name}}
	api := s.Client.AdmissionregistrationV1().MutatingWebhookConfigurations()
	if _, err := api.Create(ctx, marker, metav1.CreateOptions{}); err != nil {
		return err
	}
	probe := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: hook.ObjectSelector.MatchLabels}}
	err := wait.Until(ctx, "webhook configurations to apply", func() error {
		_, err := s.Client.CoreV1().ConfigMaps(Namespace).Create(ctx, probe, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil && strings.Contains(err.Error(), hook.Name) {
			return nil
		}
		return errors.Join(errors.New("the marker was not called"), err)
	})
	return errors.Join(err, api.Delete(ctx, name, metav1.DeleteOptions{}))
}

// startManaged registers the stand-in. Like the real one, it knows accounts only from a cache.
func (s *Stack) startManaged(ctx context.Context) error {
	source := cache.NewListWatchFromClient(s.Client.CoreV1().RESTClient(), "serviceaccounts", "", fields.Everything())
	accounts := cache.NewSharedInformer(source, &corev1.ServiceAccount{}, 0)
	running, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.onClose(stop)
	go accounts.RunWithContext(running)

	c, err := s.ServeWebhook(managed.ConfigurationName, managed.Webhook{
		Region: awsemu.Region, Associated: s.AWS.WebhookKnows,
		Annotations: func(namespace, name string) map[string]string {
			item, _, _ := accounts.GetStore().GetByKey(namespace + "/" + name)
			if account, ok := item.(*corev1.ServiceAccount); ok {
				return account.Annotations
			}
			return nil
		},
	})
	if err != nil {
		return err
	}
	return s.Register(ctx, c)
}
