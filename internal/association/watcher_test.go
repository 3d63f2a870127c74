package association_test

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/kube"
	"podcreds.io/podcreds/test/controlplane"
	"podcreds.io/podcreds/test/wait"
)

func TestWatcher(t *testing.T) {
	plane := controlplane.New(t, controlplane.Config{})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	stored, err := os.ReadFile("testdata/v1alpha1.yaml")
	must(err)
	must(plane.Apply(t.Context(), stored))
	account := func(name string) association.Account { return association.Account{Namespace: "default", Name: name} }
	long := account(strings.Repeat("a", 253))
	for name, spec := range map[string]string{
		"default.lapsed":               "serviceAccount: lapsed, origin: Expected, expiresAt: '2001-01-01T00:00:00Z'",
		"default.misnamed":             "serviceAccount: other, origin: EKS",
		association.MirroredName(long): "serviceAccount: " + long.Name + ", origin: EKS",
	} {
		must(plane.Apply(t.Context(), fmt.Appendf(nil,
			"apiVersion: podcreds.io/v1alpha1\nkind: MirroredAssociation\nmetadata: {name: %q}\nspec: {namespace: default, %s}", name, spec)))
	}
	client, err := kube.NewClient(plane.REST)
	must(err)

	for name, listUpTo := range map[string]int64{"listing": 0, "listing a small kind": 100, "reading one by one": 2} {
		t.Run(name, func(t *testing.T) {
			var changed sync.Map
			w := association.NewWatcher(association.WatcherConfig{
				Client: client, Log: slog.New(slog.DiscardHandler), ListUpTo: listUpTo,
				OnChange: func(a association.Account) { changed.Store(a, true) },
			})
			if set := w.Get(account("api"), false); set.MirroredKnown || set.DeclaredKnown {
				t.Error("an unsynced watcher claims to know")
			}
			var group sync.WaitGroup
			group.Go(func() { w.Run(t.Context()) })
			t.Cleanup(group.Wait)
			<-w.Mirrored().Synced()
			<-w.Declared().Synced()
			must(w.Fill(t.Context(), account("untracked")))
			if known := w.Get(account("api"), false).MirroredKnown; known != (listUpTo != 2) {
				t.Errorf("an account that is not tracked is known: %t", known)
			}
			get := func(a association.Account) association.Set {
				w.Track(a)
				if err := w.Fill(t.Context(), a); err != nil {
					t.Fatal(err)
				}
				return w.Get(a, false)
			}

			got := get(account("api"))
			want := association.Set{
				MirroredKnown: true, DeclaredKnown: true,
				Mirrored: association.Association{
					Origin: association.EKS, ID: "a-0123456789abcdefg", Modified: true, ChangedAt: time.Date(2027, 1, 2, 10, 0, 0, 0, time.UTC),
					Spec: association.Spec{RoleARN: "arn:aws:iam::111122223333:role/eks", TargetRoleARN: "arn:aws:iam::444455556666:role/target"},
				},
				Declared: association.Association{Origin: association.Declared, ChangedAt: got.Declared.ChangedAt, Spec: association.Spec{
					RoleARN: "arn:aws:iam::111122223333:role/api", TargetRoleARN: "arn:aws:iam::444455556666:role/data", ExternalID: "shop-7",
					SessionName: "kafka", Duration: "30m", Policy: `{"Statement":{"Effect":"Allow","Action":"s3:*","Resource":"*"}}`,
				}},
			}
			if diff := cmp.Diff(want, got); diff != "" {
				t.Errorf("stored objects (-want +got):\n%s", diff)
			}
			for a, origin := range map[association.Account]association.Origin{
				account("soon"): association.Expected, long: association.EKS, account("lapsed"): "", account("misnamed"): "", account("other"): "",
			} {
				if set := get(a); set.Mirrored.Origin != origin || !set.MirroredKnown {
					t.Errorf("%.30s has %+v, want origin %q", a, set, origin)
				}
			}
			wait.For(t, "a change to the account with a hashed name", func() error {
				if _, ok := changed.Load(long); !ok {
					return errors.New("none yet")
				}
				return nil
			})
		})
	}
}
