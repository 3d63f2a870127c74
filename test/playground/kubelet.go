package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

// kubelet stands in for a real one: it runs the node's pods as processes, and serves their logs.
type kubelet struct {
	stack *stack.Stack
	// agent is the program that a start gate runs.
	agent   string
	running sync.WaitGroup

	mu   sync.Mutex
	pods map[types.UID]*podRun
}

// startKubelet makes the node Ready. Its pods last until stop is called.
func startKubelet(ctx context.Context, s *stack.Stack, agent string) (stop func(), err error) {
	k := &kubelet{stack: s, agent: agent, pods: map[types.UID]*podRun{}}
	certificate, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
	if err != nil {
		return nil, err
	}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", k.serveLogs)
	mux.HandleFunc("/portForward/"+stack.Namespace+"/podcreds-agent", k.stack.Agent.ServePortForward)
	mux.HandleFunc("/", func(w http.ResponseWriter, _ *http.Request) {
		http.Error(w, "this needs the playground of root: use `playground run`", http.StatusNotImplemented)
	})
	server := httptest.NewUnstartedServer(mux)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}}
	server.StartTLS()

	life, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop = func() {
		cancel()
		k.running.Wait()
		server.Close()
	}
	if err := k.register(ctx, server.URL); err != nil {
		stop()
		return nil, err
	}
	k.running.Go(func() {
		for wait.Sleep(life, 200*time.Millisecond) == nil {
			k.sync(life)
		}
	})
	return stop, nil
}

func (k *kubelet) register(ctx context.Context, address string) error {
	parsed, err := url.Parse(address)
	if err != nil {
		return err
	}
	nodes := k.stack.Client.CoreV1().Nodes()
	status := fmt.Appendf(nil, `{"metadata": {"labels": {"kubernetes.io/os": "linux"}}, "status": {
		"conditions": [{"type": "Ready", "status": "True"}], "capacity": {"cpu": "64", "memory": "256Gi", "pods": "110"},
		"addresses": [{"type": "InternalIP", "address": %q}], "daemonEndpoints": {"kubeletEndpoint": {"Port": %s}}}}`, parsed.Hostname(), parsed.Port())
	if _, err := nodes.Patch(ctx, stack.Node, types.MergePatchType, status, metav1.PatchOptions{}, "status"); err != nil {
		return err
	}
	if _, err := nodes.Patch(ctx, stack.Node, types.MergePatchType, []byte(`{"spec": {"taints": null}}`), metav1.PatchOptions{}); err != nil {
		return err
	}
	// The agent runs outside the cluster, and the CLI looks for its pod.
	return k.stack.Apply(ctx, fmt.Appendf(nil, `
apiVersion: v1
kind: ServiceAccount
metadata: {namespace: %s, name: podcreds-agent}
---
apiVersion: v1
kind: Pod
metadata:
  namespace: %[1]s
  name: podcreds-agent
  labels: {app.kubernetes.io/name: podcreds, app.kubernetes.io/component: agent, app.kubernetes.io/version: dev}
spec:
  nodeName: %s
  serviceAccountName: podcreds-agent
  containers: [{name: agent, image: podcreds, command: [tail, -n, "+1", -f, %q]}]`, stack.Namespace, stack.Node, k.stack.Agent.LogFile))
}

// sync starts the pods that are new, and ends those that are going or gone. What fails is tried again in the next round.
func (k *kubelet) sync(ctx context.Context) {
	api := k.stack.Client.CoreV1()
	list, err := api.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + stack.Node})
	if err != nil {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	wanted := map[types.UID]*podRun{}
	for _, pod := range list.Items {
		run := k.pods[pod.UID]
		switch {
		case pod.DeletionTimestamp != nil:
			_ = api.Pods(pod.Namespace).Delete(ctx, pod.Name, metav1.DeleteOptions{
				GracePeriodSeconds: new(int64), Preconditions: metav1.NewUIDPreconditions(string(pod.UID)),
			})
			continue
		case run == nil:
			run = k.start(ctx, &pod)
		}
		wanted[pod.UID] = run
	}
	for uid, run := range k.pods {
		if wanted[uid] == nil {
			run.cancel()
		}
	}
	k.pods = wanted
}

func (k *kubelet) find(namespace, name string) *podRun {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, run := range k.pods {
		if run.pod.Namespace == namespace && run.pod.Name == name {
			return run
		}
	}
	return nil
}

func (k *kubelet) serveLogs(w http.ResponseWriter, r *http.Request) {
	run, container := k.find(r.PathValue("namespace"), r.PathValue("pod")), r.PathValue("container")
	if run == nil || !slices.ContainsFunc(run.containers(), func(c corev1.Container) bool { return c.Name == container }) {
		http.NotFound(w, r)
		return
	}
	log, err := os.Open(run.logFile(container))
	if err != nil {
		http.Error(w, "the container has not started", http.StatusBadRequest)
		return
	}
	defer log.Close()
	for follow := true; follow; {
		follow = r.URL.Query().Get("follow") == "true" && run.isRunning(container) && wait.Sleep(r.Context(), 100*time.Millisecond) == nil
		if _, err := io.Copy(w, log); err != nil || http.NewResponseController(w).Flush() != nil {
			return
		}
	}
}
