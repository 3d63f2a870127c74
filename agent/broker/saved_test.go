package broker_test

import (
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"podcreds.io/podcreds/agent/fault"
	"podcreds.io/podcreds/agent/state"
	"podcreds.io/podcreds/agent/token"
	"podcreds.io/podcreds/internal/association"
	"podcreds.io/podcreds/internal/report"
)

// stopWithState serves one pod, stops the broker, and returns the pod's token and file.
func stopWithState(w *world) (*token.Token, string) {
	w.dir = w.t.TempDir()
	w.restart()
	w.settled("api", "x")
	pod := w.unverified("api", "one")
	w.expect(pod, "x", oneTrip)
	w.stop()
	files, _ := filepath.Glob(filepath.Join(w.dir, "pod-*"))
	if len(files) != 1 {
		w.t.Fatalf("state files: %v", files)
	}
	return pod, files[0]
}

func TestARestartInAnOutageLosesNothing(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		pod, file := stopWithState(w)
		if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
			t.Errorf("the state file is not private: %v", err)
		}
		w.with(func(f *facts) { f.outage, f.blind = report.UpstreamUnavailable, true })
		w.restart()
		first := w.expect(pod, "x", atOnce)
		w.with(func(f *facts) { f.outage = "" })
		time.Sleep(4 * time.Hour)
		if w.expect(pod, "x", atOnce).key == first.key {
			t.Error("restored credentials were not renewed")
		}
		w.Drop(pod.Pod, fault.New(report.PodGone, association.Account{}, ""))
		w.stop()
		if _, err := os.Stat(file); err == nil {
			t.Error("a dropped pod's file remains")
		}
	})
}

func TestExpiredStateIsNotServed(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		pod, _ := stopWithState(w)
		time.Sleep(6 * time.Hour)
		w.with(func(f *facts) { f.outage = report.UpstreamUnavailable })
		w.restart()
		w.expect(pod, "503 UpstreamUnavailable", 10*time.Second)
	})
}

func TestChangesDuringADowntimeAreCaughtUp(t *testing.T) {
	inWorld(t, defaults(), func(_ *testing.T, w *world) {
		w.dir = w.t.TempDir()
		w.restart()
		w.declare("declared", "x")
		w.settled("eks", "x")
		declared, eks := w.token("declared", "one"), w.token("eks", "two")
		w.expect(declared, "x", 2*oneTrip)
		w.expect(eks, "x", oneTrip)
		w.stop()
		w.declare("declared", "")
		w.settled("eks", "y")
		w.with(func(f *facts) { f.blind = true })
		w.restart()
		w.with(func(f *facts) { f.blind = false })
		w.Sweep(func(token.Pod) *fault.Error { return nil })
		w.expect(declared, "403 NoAssociation", oneTrip)
		time.Sleep(2 * oneTrip)
		w.expect(eks, "y", atOnce)
	})
}

func TestEveryDamagedByteMeansAColdStart(t *testing.T) {
	inWorld(t, defaults(), func(t *testing.T, w *world) {
		_, file := stopWithState(w)
		whole, _ := os.ReadFile(file)
		for i := 0; i < len(whole); i += 7 {
			flipped := append([]byte{}, whole...)
			flipped[i] ^= 1
			for _, damaged := range [][]byte{flipped, whole[:i]} {
				if err := os.WriteFile(file, damaged, 0o600); err != nil {
					t.Fatal(err)
				}
				if w.restart(); w.Cached() != 0 {
					t.Fatalf("state damaged at byte %d was used", i)
				}
			}
		}
	})
}

// FuzzRestore gets past the checksum, to the code that reads a file's contents.
func FuzzRestore(f *testing.F) {
	f.Add(`{"tokens":["TOKEN"],"grant":{"credentials":{"accessKeyId":"x one 1","origin":"EKS"},"issuedAt":"2000-01-01T00:00:00Z","deadline":"2000-01-01T06:00:00Z"}}`)
	f.Add(`{"tokens":["TOKEN","a.b.c"],"grant":{"credentials":null,"deadline":"9999-01-01T00:00:00Z"}}`)
	f.Fuzz(func(t *testing.T, contents string) {
		inWorld(t, defaults(), func(t *testing.T, w *world) {
			pod, file := stopWithState(w)
			dir, _ := state.Open(w.dir, "", slog.New(slog.DiscardHandler))
			state.Save(dir, filepath.Base(file), json.RawMessage(strings.ReplaceAll(contents, "TOKEN", pod.Raw)))
			w.restart()
			time.Sleep(time.Second)
			if w.Cached() > 1 || w.Cached() == 1 && w.Known(pod.Raw) == nil {
				t.Error("a file gave credentials to a pod that it is not named after")
			}
			w.expect(w.token("api", "two"), "x", oneTrip)
		})
	})
}
