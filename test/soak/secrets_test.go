package soak

import (
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"podcreds.io/podcreds/internal/report"
	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

// piece is the length by which a secret is recognised, so that a shortened copy is found too.
const piece = 20

// secrets holds pieces of secrets.
type secrets map[string]struct{}

func (s secrets) add(secret string) {
	// A token's header and claims are much alike and no secret. Its signature is.
	secret = secret[strings.LastIndex(secret, ".")+1:]
	for ; len(secret) >= piece; secret = secret[piece:] {
		s[secret[:piece]] = struct{}{}
	}
}

// find returns the text that leads up to the first secret.
func (s secrets) find(text string) (string, bool) {
	for i := 0; i+piece <= len(text); i++ {
		if _, ok := s[text[i:i+piece]]; ok {
			return text[max(0, i-200):i], true
		}
	}
	return "", false
}

func TestSearchFindsWholeAndShortenedSecrets(t *testing.T) {
	key, signature := rand.Text()+rand.Text(), strings.Repeat(rand.Text(), 10)
	known := secrets{}
	known.add(key)
	known.add("header.claims." + signature)
	for text, want := range map[string]bool{"key=" + key: true, key[:piece] + "...": true, signature[50:100]: true, "header.claims.": false} {
		if _, found := known.find(text); found != want {
			t.Errorf("in %q: found %t", text, found)
		}
	}
}

// provokeErrors adds the failures that faults do not cause, since an error is where a secret would be quoted.
func (w *world) provokeErrors() {
	ctx := w.t.Context()
	podOf := func(account string) *corev1.Pod {
		w.must.Account(namespace, account, nil)
		pod := stack.NewPod(namespace, account, account)
		// A webhook sees the static keys that people put into pods.
		pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "AWS_SECRET_ACCESS_KEY", Value: w.AWS.Login("static").SecretAccessKey}}
		return w.must.Pod(pod)
	}
	w.AWS.Associate(namespace, "untrusted", w.AWS.PutRole(awsemu.Role{ARN: "untrusting"}))
	w.must.Succeed(w.Declare(ctx, namespace, "misdeclared", "untrusting"))
	pod := podOf("unassociated")
	elsewhere := stack.NewPod(namespace, "elsewhere", "unassociated")
	elsewhere.Spec.NodeName = "node-2"
	otherAudience, err := w.ProjectToken(ctx, pod, "other", time.Hour)
	w.must.Succeed(err)
	token := w.must.Token(pod)

	for _, token := range []string{
		token, w.must.Token(podOf("untrusted")), w.must.Token(podOf("misdeclared")), w.must.Token(w.must.Pod(elsewhere)),
		otherAudience, `"` + token + `"`, "Basic " + token, token + token, token[:len(token)-8], strings.Repeat(token, 8),
	} {
		reply := w.must.Fetch(w.Agent, token)
		if reply.OK() {
			w.t.Errorf("a token that should fail got %s", reply)
		}
		w.referee.locked(func() { w.referee.errorBodies[reply.Body], w.referee.promises[token] = struct{}{}, nil })
	}
	wait.For(w.t, "an Event about a refusal", func() error {
		if events, err := w.Events(ctx, pod); len(events) == 0 {
			return errors.Join(errors.New("there is none"), err)
		}
		return nil
	})
}

// searchForSecrets looks through all that the programs gave out, credentials aside. The load must have stopped.
func (w *world) searchForSecrets() {
	ctx, known := w.t.Context(), secrets{}
	all := slices.AppendSeq(w.AWS.Secrets(), maps.Keys(w.referee.promises))
	all = append(all, w.Token(stack.AgentUser), w.Token(stack.WebhookUser))
	for _, secret := range all {
		known.add(secret)
	}

	texts := map[string]string{"error answers": strings.Join(slices.Collect(maps.Keys(w.referee.errorBodies)), "\n")}
	for _, s := range w.slots {
		if s.pod != nil {
			text, err := stack.Get(ctx, w.Agent.ProbeURL+report.AgentPodPath+string(s.pod.UID))
			w.must.Succeed(err)
			texts["the agent's reports"] += text
		}
	}
	for _, p := range w.Programs() {
		texts["log of "+p.Name] = p.Logs()
		if p.Running() {
			metrics, err := stack.Get(ctx, p.MetricsURL+"/metrics")
			w.must.Succeed(err)
			texts["metrics of "+p.Name] = metrics
		}
	}
	for _, path := range []string{
		"/api/v1/events", "/apis/coordination.k8s.io/v1/leases",
		"/apis/podcreds.io/v1alpha1/associations", "/apis/podcreds.io/v1alpha1/mirroredassociations",
	} {
		list, err := w.Client.RESTClient().Get().AbsPath(path).DoRaw(ctx)
		w.must.Succeed(err)
		texts[path] = string(list)
	}

	size := 0
	for name, text := range texts {
		size += len(text)
		if before, found := known.find(text); found {
			w.t.Errorf("%s has a secret after: %s", name, before)
		} else if text == "" {
			w.t.Errorf("%s is empty", name)
		}
	}
	w.t.Logf("searched %d KiB in %d places for %d tokens and keys", size/1024, len(texts), len(all))
}
