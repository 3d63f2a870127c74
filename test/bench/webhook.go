package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"podcreds.io/podcreds/test/process"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// The account "app" has an association in each of these namespaces. Each webhook's
// configuration covers one, so that pods can go to the three in rotation.
const (
	oursNamespace = "ours"
	awsNamespace  = "theirs"
	bareNamespace = "bare"
	account       = "app"
)

func (b *bench) prepareWebhooks(ctx context.Context) (err error) {
	for _, namespace := range []string{oursNamespace, awsNamespace, bareNamespace} {
		b.AWS.Associate(namespace, account, account)
		err = errors.Join(err, b.CreateNamespace(ctx, namespace, nil), b.CreateAccount(ctx, namespace, account, nil))
	}
	if err != nil {
		return err
	}
	b.ours.webhook, err = tools.BuildStatic(ctx, "./cmd/podcreds-webhook")
	return err
}

// startWebhook gives ours its associations through the mirror, and theirs through its file.
func (b *bench) startWebhook(ctx context.Context, s side) (*stack.Webhook, error) {
	options := stack.Options{Binary: s.webhook, Direct: true}
	if !s.ours {
		file := filepath.Join(b.Dir, "identities.json")
		identities := fmt.Sprintf(`{"identities":[{"namespace":%q,"serviceAccount":%q},{"namespace":%q,"serviceAccount":%[2]q}]}`,
			oursNamespace, account, awsNamespace)
		if err := os.WriteFile(file, []byte(identities), 0o600); err != nil {
			return nil, err
		}
		options.Flags = []string{"--watch-container-credentials-config=" + file}
	}
	w, err := b.StartWebhook(ctx, options)
	if err != nil {
		return nil, err
	}
	w.HTTP = &http.Client{Transport: b.reviewTransport()}
	return w, wait.Sleep(ctx, settle)
}

// reviewTransport speaks HTTP/1.1, as the API server does to a webhook that is not on its own host.
func (b *bench) reviewTransport() *http.Transport {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(b.CA)
	return &http.Transport{TLSClientConfig: &tls.Config{RootCAs: roots}, MaxIdleConnsPerHost: 500}
}

func review(pod *corev1.Pod) ([]byte, error) {
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	kind, pods := metav1.GroupVersionKind{Version: "v1", Kind: "Pod"}, metav1.GroupVersionResource{Version: "v1", Resource: "pods"}
	return json.Marshal(admissionv1.AdmissionReview{
		TypeMeta: metav1.TypeMeta{APIVersion: "admission.k8s.io/v1", Kind: "AdmissionReview"},
		Request: &admissionv1.AdmissionRequest{
			UID: "0f1e2d3c-4b5a-6978-8796-a5b4c3d2e1f0", Kind: kind, RequestKind: &kind, Resource: pods, RequestResource: &pods,
			Name: pod.Name, Namespace: pod.Namespace, Operation: admissionv1.Create, DryRun: new(false),
			UserInfo: authenticationv1.UserInfo{
				Username: "system:serviceaccount:kube-system:replicaset-controller",
				Groups:   []string{"system:serviceaccounts", "system:serviceaccounts:kube-system", "system:authenticated"},
			},
			Object:  runtime.RawExtension{Object: pod},
			Options: runtime.RawExtension{Raw: []byte(`{"kind":"CreateOptions","apiVersion":"meta.k8s.io/v1"}`)},
		},
	})
}

// post fails unless the answer has a patch, so that no webhook is fast by doing nothing.
// ask returns the webhook's answer to a review.
func ask(ctx context.Context, w *stack.Webhook, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, w.URL+"?timeout=10s", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := w.HTTP.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return io.ReadAll(response.Body)
}

func post(ctx context.Context, w *stack.Webhook, body []byte) error {
	answer, err := ask(ctx, w, body)
	if err == nil && !bytes.Contains(answer, []byte(`"patch":"`)) {
		err = fmt.Errorf("no patch in %.300s", answer)
	}
	return err
}

func webhookCosts(ctx context.Context, b *bench) error {
	if err := b.prepareWebhooks(ctx); err != nil {
		return err
	}
	stored, err := b.CreatePod(ctx, realisticPod(oursNamespace, "stored", account))
	if err != nil {
		return err
	}
	for range b.rounds {
		if err := b.reviewCosts(ctx, stored); err != nil {
			return err
		}
	}
	return b.createLatency(ctx)
}

// reviewCosts is one round, with new processes.
func (b *bench) reviewCosts(ctx context.Context, stored *corev1.Pod) error {
	webhooks := map[side]*stack.Webhook{}
	for _, s := range b.webhookSides() {
		w, err := b.startWebhook(ctx, s)
		if err != nil {
			return err
		}
		defer w.Stop() //nolint:errcheck // Stopping frees the lease for the next round, however it ends.
		webhooks[s] = w
		if err := b.addMemory(s, "Webhook resident memory, small cluster", w.Process, process.Resident); err != nil {
			return err
		}
	}
	for _, input := range []struct {
		name  string
		pod   *corev1.Pod
		calls int
	}{
		{"", stack.NewPod(oursNamespace, "small", account), 2000},
		{" with managed fields", stored, 1000},
		{"", bigPod(oursNamespace, account, 10, 65), 300},
		{"", bigPod(oursNamespace, account, 40, 290), 20},
	} {
		body, err := review(input.pod)
		if err != nil {
			return err
		}
		var loads []load
		for s, w := range webhooks {
			loads = append(loads, load{s, w.Process, func(int) error { return post(ctx, w, body) }})
		}
		name := fmt.Sprintf("Webhook CPU, %d KB review%s", (len(body)+500)/1000, input.name)
		if err := errors.Join(b.addCPUInTurns(name, loads, input.calls, requestGap), b.addCPUInTurns(name+", back to back", loads, input.calls, 0)); err != nil {
			return err
		}
	}
	return nil
}

// webhookSides maps the namespace of each webhook that was given to its side.
func (b *bench) webhookSides() map[string]side {
	sides := map[string]side{oursNamespace: b.ours}
	if b.aws.webhook != "" {
		sides[awsNamespace] = b.aws
	}
	return sides
}

// registerWebhooks gives each webhook the pods of its namespace.
func (b *bench) registerWebhooks(ctx context.Context) error {
	for namespace, s := range b.webhookSides() {
		w, err := b.startWebhook(ctx, s)
		if err != nil {
			return err
		}
		configuration := w.Configuration()
		configuration.Name = namespace
		configuration.Webhooks[0].NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: namespace}}
		if err := b.Register(ctx, configuration); err != nil {
			return err
		}
	}
	return nil
}

// createLatency makes dry-run creates, which pass all of admission but leave out etcd's noise.
func (b *bench) createLatency(ctx context.Context) error {
	// Fewer would leave the p99 to a handful of the API server's garbage collections.
	const creates = 2000
	sides := b.webhookSides()
	if err := b.registerWebhooks(ctx); err != nil {
		return err
	}
	create := func(namespace, account string, wired bool) (time.Duration, error) {
		return timed(func() error {
			pod, err := b.Client.CoreV1().Pods(namespace).Create(ctx, realisticPod(namespace, "new", account), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			if err == nil && wired != (stack.Env(pod.Spec.Containers[0], "AWS_CONTAINER_CREDENTIALS_FULL_URI") != "") {
				err = fmt.Errorf("a pod in %s should have been wired: %t", namespace, wired)
			}
			return err
		})
	}
	var bare []time.Duration
	added := func(s side, name string, took []time.Duration) {
		for _, p := range []float64{50, 99} {
			b.results.addTime(s, fmt.Sprintf("Added pod-create latency, %s, p%g", name, p), millis, percentile(took, p)-percentile(bare, p))
		}
	}
	for range b.rounds {
		took := map[string][]time.Duration{}
		order := []string{bareNamespace, oursNamespace, awsNamespace}
		for range creates {
			// A fixed order could fall in step with those collections.
			rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
			for _, namespace := range order {
				_, wired := sides[namespace]
				one, err := create(namespace, account, wired)
				if err != nil {
					return err
				}
				took[namespace] = append(took[namespace], one)
			}
		}
		bare = took[bareNamespace]
		for namespace, s := range sides {
			added(s, "associated pod", took[namespace])
		}
	}

	b.upstreamLatency(upstreamAway)
	lookedUp := make([]time.Duration, 100)
	bare = make([]time.Duration, len(lookedUp))
	err := inParallel(ctx, len(lookedUp), 1, func(i int) error {
		name := b.Name("plain")
		// With the pause each pod finds the queue empty.
		err := errors.Join(b.CreateAccount(ctx, oursNamespace, name, nil), wait.Sleep(ctx, 200*time.Millisecond))
		if err == nil {
			bare[i], err = create(bareNamespace, account, false)
		}
		if err == nil {
			lookedUp[i], err = create(oursNamespace, name, false)
		}
		return err
	})
	added(b.ours, "pod that needs a look-up, EKS 50 ms away", lookedUp)
	return err
}
