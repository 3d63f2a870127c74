package journey

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"podcreds.io/podcreds/test/awsemu"
	"podcreds.io/podcreds/test/stack"
	"podcreds.io/podcreds/test/wait"
)

var seed = flag.Uint64("journey.seed", 1, "seed of the orderings")

type step string

const (
	makeAssociation step = "association"
	makeAccount     step = "account"
	makePod         step = "pod"
)

type outcome string

const (
	associatedRole outcome = "the association's role"
	irsaRole       outcome = "the IRSA role"
	wiredOnly      outcome = "wired, with no association to come"
	unchanged      outcome = "unchanged"
)

// ordering is one way for an account's three parts to arrive.
type ordering struct {
	Namespace, Name   string
	Steps             []step
	Pauses            []time.Duration // before each step
	Lag               awsemu.Lag
	IRSA, LateBinding bool
}

func newOrdering(r *rand.Rand, name string, namespaces map[bool][]string) ordering {
	// A race needs no pause at all, so that is the most common one.
	delay := func(longest time.Duration) time.Duration {
		return []time.Duration{0, 0, longest / 50, longest}[r.IntN(4)] * time.Duration(r.IntN(100)+1) / 100
	}
	o := ordering{
		Name: name, Steps: []step{makeAccount, makePod}, IRSA: r.IntN(3) == 0, LateBinding: r.IntN(2) == 0,
		Lag: awsemu.Lag{Auth: delay(3 * time.Second), Webhook: time.Duration(r.IntN(4)) * delay(time.Second)},
	}
	o.Namespace = namespaces[o.LateBinding][r.IntN(len(namespaces[o.LateBinding]))]
	if r.IntN(8) > 0 {
		o.Steps = append(o.Steps, makeAssociation)
	}
	r.Shuffle(len(o.Steps), func(i, j int) { o.Steps[i], o.Steps[j] = o.Steps[j], o.Steps[i] })
	for range o.Steps {
		o.Pauses = append(o.Pauses, delay(time.Second))
	}
	return o
}

// admittedAt is the step that admits the pod. Kubernetes itself refuses a pod
// with no account, so its controller tries again once that exists.
func (o ordering) admittedAt() int {
	return max(slices.Index(o.Steps, makeAccount), slices.Index(o.Steps, makePod))
}

// want states the admission rules again, without the product's code.
func (o ordering) want() outcome {
	associatedAt := slices.Index(o.Steps, makeAssociation)
	switch {
	case associatedAt >= 0 && associatedAt < o.admittedAt():
		return associatedRole
	case o.IRSA:
		return irsaRole
	case !o.LateBinding:
		return unchanged
	case associatedAt >= 0:
		return associatedRole
	}
	return wiredOnly
}

func (o ordering) role(kind outcome) string {
	if kind == irsaRole {
		return o.Name + "-irsa"
	}
	return o.Name
}

// play takes the steps. The pod starts work once admitted, beside any step that is left.
func (o ordering) play(ctx context.Context, warned *atomic.Int64) error {
	var annotations map[string]string
	if o.IRSA {
		annotations = stack.IRSA(s.AWS.PutRole(awsemu.Role{ARN: o.role(irsaRole), TrustAccounts: []string{o.Namespace + "/" + o.Name}}))
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for i, step := range o.Steps {
			if err := errors.Join(wait.Sleep(ctx, o.Pauses[i]), o.take(ctx, step, i, annotations)); err != nil {
				return err
			}
			if i != o.admittedAt() {
				continue
			}
			pod, warnings, err := s.Admit(ctx, stack.NewPod(o.Namespace, o.Name, o.Name))
			if err != nil {
				return fmt.Errorf("the pod was refused: %w", err)
			}
			// On a slow machine a look-up may run out of time, but never in silence.
			if slices.ContainsFunc(warnings, func(w string) bool { return strings.Contains(w, "could not look up") }) {
				warned.Add(1)
				continue
			}
			group.Go(func() error { return o.check(ctx, pod) })
		}
		return nil
	})
	return group.Wait()
}

func (o ordering) take(ctx context.Context, step step, i int, annotations map[string]string) error {
	switch {
	case step == makeAssociation:
		s.AWS.PutLagged(awsemu.Association{Namespace: o.Namespace, ServiceAccount: o.Name, RoleARN: o.role(associatedRole)}, o.Lag)
	case step == makeAccount:
		return s.CreateAccount(ctx, o.Namespace, o.Name, annotations)
	case i < o.admittedAt():
		_, err := s.CreatePod(ctx, stack.NewPod(o.Namespace, o.Name, o.Name))
		if err == nil || !strings.Contains(err.Error(), "error looking up service account") {
			return errors.Join(errors.New("a pod with no account did not get the API server's own refusal"), err)
		}
	}
	return nil
}

func (o ordering) check(ctx context.Context, pod *corev1.Pod) error {
	want, app := o.want(), pod.Spec.Containers[0]
	switch want {
	case unchanged:
		// The one volume and mount are the API server's own.
		if len(app.Env)+len(pod.Annotations)+len(pod.Labels)+len(pod.Spec.InitContainers) > 0 || len(pod.Spec.Volumes) != 1 || len(app.VolumeMounts) != 1 {
			return fmt.Errorf("the pod was changed: %v %v %v", pod.Annotations, app.Env, app.VolumeMounts)
		}
		return nil
	case wiredOnly:
		if stack.Env(app, "AWS_CONTAINER_CREDENTIALS_FULL_URI") != s.AgentURL {
			return fmt.Errorf("the pod is not wired: %v", app.Env)
		}
		return nil
	}

	w, err := s.NewWorkload(ctx, pod)
	if err != nil {
		return err
	}
	identity, err := w.CallerIdentity(ctx)
	if err != nil || identity.Role() != o.role(want) {
		return errors.Join(fmt.Errorf("the pod is %q, with annotations %v", identity, pod.Annotations), err)
	}
	now, err := s.Client.CoreV1().Pods(o.Namespace).Get(ctx, o.Name, metav1.GetOptions{})
	if err != nil || now.UID != pod.UID {
		return errors.Join(errors.New("the pod was replaced"), err)
	}
	if !slices.ContainsFunc(s.AWS.Calls(awsemu.GetCallerIdentity), func(c awsemu.Call) bool { return c.PodUID == string(pod.UID) }) {
		return errors.New("the pod signed with credentials that were not issued to it")
	}
	return s.DeletePod(ctx, pod)
}

func TestOrderings(t *testing.T) {
	// AWS does not document what EKS Auth answers while it lags, so each candidate gets a third.
	const each, atOnce = 100, 32
	must, r := s.For(t), rand.New(rand.NewPCG(*seed, 0))
	namespaces := map[bool][]string{}
	for range 20 {
		namespaces[true] = append(namespaces[true], must.Namespace(stack.LateBinding()))
		namespaces[false] = append(namespaces[false], must.Namespace(nil))
	}

	var warned atomic.Int64
	outcomes, orders := map[outcome]int{}, map[string]int{}
	for _, lagError := range []awsemu.Error{awsemu.AccessDenied, awsemu.InvalidRequest, awsemu.NotFound} {
		s.AWS.Set(func(settings *awsemu.Settings) { settings.LagError = lagError })
		var group errgroup.Group
		group.SetLimit(atOnce)
		for range each {
			o := newOrdering(r, s.Name("app"), namespaces)
			outcomes[o.want()]++
			orders[fmt.Sprint(o.Steps)]++
			group.Go(func() error {
				if err := o.play(t.Context(), &warned); err != nil {
					t.Errorf("seed %d, %s while lagging, %+v: want %s: %v", *seed, lagError.Code, o, o.want(), err)
				}
				return nil
			})
		}
		must.Succeed(group.Wait())
	}
	if t.Logf("outcomes: %v; %d pods had a warning", outcomes, warned.Load()); warned.Load() > each {
		t.Error("too few were checked")
	}
	// Six orders of three steps, and two with no association.
	if len(outcomes) != 4 || len(orders) != 8 {
		t.Errorf("the seed misses an outcome or an order: %v", orders)
	}
}
