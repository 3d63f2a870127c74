package admission

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"

	"podcreds.io/podcreds/internal/wiring"
)

type associated struct{}

func (associated) Gather(context.Context, *wiring.Pod) (wiring.Facts, []string) {
	return wiring.Facts{EKS: true}, nil
}

func (associated) Read(context.Context, *wiring.Pod, time.Time) wiring.Site { return wiring.Site{} }

func newHandler(log io.Writer) *Handler {
	settings := wiring.Defaults()
	settings.Region, settings.RegionalSTS = "us-west-2", true
	return New(Config{Settings: &settings, Facts: associated{}, Sites: associated{}, Metrics: prometheus.NewRegistry(), Log: slog.New(slog.NewJSONHandler(log, nil))})
}

func post(h http.Handler, body io.Reader) *httptest.ResponseRecorder {
	request := httptest.NewRequest(http.MethodPost, Path, body)
	request.Header.Set("Content-Type", "application/json; charset=utf-8")
	recorder := httptest.NewRecorder()
	h.ServeHTTP(recorder, request)
	return recorder
}

// sizedReview returns a review of about size bytes. As in real pods, half of
// the bulk is variables and half their managed fields.
func sizedReview(size int) []byte {
	var env, fields strings.Builder
	for i := 0; env.Len()+fields.Len() < size-1000; i++ {
		fmt.Fprintf(&env, `{"name":"SETTING_%d","value":"the value of setting %d"},`, i, i)
		fmt.Fprintf(&fields, `"k:{\"name\":\"SETTING_%d\"}":{".":{},"f:name":{},"f:value":{}},`, i)
	}
	return []byte(`{"kind":"AdmissionReview","apiVersion":"admission.k8s.io/v1","request":{"uid":"7f0b2891-916f-4ed6-b7cd-27bff1815a8c",
"kind":{"group":"","version":"v1","kind":"Pod"},"resource":{"group":"","version":"v1","resource":"pods"},"namespace":"shop",
"operation":"CREATE","userInfo":{"username":"system:serviceaccount:kube-system:replicaset-controller","groups":["system:authenticated"]},
"object":{"kind":"Pod","apiVersion":"v1","metadata":{"generateName":"web-6d4cf56db6-","labels":{"app":"web"},
"managedFields":[{"manager":"kube-controller-manager","fieldsV1":{` + fields.String() + `".":{}}}]},
"spec":{"volumes":[{"name":"kube-api-access","projected":{"sources":[{"serviceAccountToken":{"expirationSeconds":3607,"path":"token"}}]}}],
"containers":[{"name":"web","image":"web:1","env":[` + env.String() + `{"name":"PORT","value":"80"}],
"volumeMounts":[{"name":"kube-api-access","mountPath":"/var/run/secrets/kubernetes.io/serviceaccount"}]}],
"serviceAccountName":"web"}},"oldObject":null,"dryRun":false}}`)
}

func TestEveryReviewIsAllowed(t *testing.T) {
	const pod = `"object":{"metadata":{},"spec":{"containers":[{"name":"a"}]}}`
	var log bytes.Buffer
	h := newHandler(&log)
	for name, c := range map[string]struct {
		version, request string
		patched, warned  bool
	}{
		"create":        {versionV1, `"operation":"CREATE",` + pod, true, false},
		"older version": {versionV1Beta1, pod, true, false},
		"update":        {versionV1, `"operation":"UPDATE",` + pod, false, false},
		"subresource":   {versionV1, `"subResource":"binding",` + pod, false, false},
		"another kind":  {versionV1, `"kind":{"kind":"Deployment"},` + pod, false, false},
		"commas":        {versionV1, `"object":{"metadata":{},"spec":{"containers":[{"name":"a","args":["` + strings.Repeat("x,", 160_000) + `"]}]}}`, true, false},
		"no object":     {versionV1, `"object":null`, false, true},
		"wrong types":   {versionV1, `"object":{"metadata":{"labels":3},"spec":{"containers":"a"}}`, false, false},
	} {
		recorder := post(h, strings.NewReader(fmt.Sprintf(`{"apiVersion":%q,"request":{"uid":"a\"b",%s}}`, c.version, c.request)))
		var got admissionv1.AdmissionReview
		if err := json.Unmarshal(recorder.Body.Bytes(), &got); err != nil {
			t.Fatalf("%s: %v in %s", name, err, recorder.Body)
		}
		r := got.Response
		if !r.Allowed || r.UID != `a"b` || got.APIVersion != c.version || got.Kind != "AdmissionReview" ||
			(r.Patch != nil) != c.patched || (r.PatchType != nil) != c.patched || (r.Warnings != nil) != c.warned {
			t.Errorf("%s: %s", name, recorder.Body)
		}
	}
	if log.Len() > 0 {
		t.Errorf("reviews were logged at info level: %s", &log)
	}
}

func TestLargeReviewsTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newHandler(io.Discard)
		for range largeSlots {
			stalled, sender := io.Pipe()
			defer sender.Close()
			go post(h, stalled)
		}
		synctest.Wait()
		if got := post(h, bytes.NewReader(sizedReview(60_000))); got.Code != http.StatusOK {
			t.Errorf("an ordinary review gets %d", got.Code)
		}
		if got := post(h, bytes.NewReader(sizedReview(1<<20))); got.Code != http.StatusServiceUnavailable {
			t.Errorf("a third large review gets %d", got.Code)
		}
	})
}

func TestAllocationsDoNotGrowWithThePod(t *testing.T) {
	allocations := func(size int) float64 {
		body := sizedReview(size)
		return testing.AllocsPerRun(20, func() {
			if r, err := parseReview(body); err != nil || r.pod == nil {
				t.Fatal(err)
			}
		})
	}
	if small, large := allocations(1000), allocations(60_000); large > small+8 || small > 25 {
		t.Errorf("reading takes %.0f allocations at 1 KB and %.0f at 60 KB", small, large)
	}
}

func TestHostileReviewsTakeLittleMemory(t *testing.T) {
	fill := func(before, item, after string) string {
		return `{"request":{"uid":"u","object":{"metadata":{},"spec":{` + before + strings.Repeat(item, 400_000/len(item)) + after + `}}}}`
	}
	h := newHandler(io.Discard)
	for name, body := range map[string]string{
		"numbers":    fill(`"x":[`, `0,`, `0]`),
		"containers": fill(`"containers":[`, `{},`, `{}]`),
		"mounts":     fill(`"containers":[{"volumeMounts":[`, `{"name":"a","mountPath":"b"},`, `{}]}]`),
		"variables":  fill(`"containers":[{"env":[`, `{"name":"no_proxy"},`, `{}]}]`),
		"volumes":    fill(`"volumes":[`, `{"name":"a"},`, `{}]`),
		"terms": fill(`"affinity":{"nodeAffinity":{"requiredDuringSchedulingIgnoredDuringExecution":{"nodeSelectorTerms":[`,
			`{"matchFields":[{"key":"k","operator":"o","values":[`+strings.Repeat(`0,`, 63)+`0]}]},`, `{}]}}}`),
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		code := post(h, strings.NewReader(body)).Code
		runtime.ReadMemStats(&after)
		// Most of it is garbage from growing lists, and never live at one time.
		if times := int(after.TotalAlloc-before.TotalAlloc) / len(body); code != http.StatusOK || times > 20 {
			t.Errorf("%s: status %d, after allocating %d times the review's size", name, code, times)
		}
	}
}

func TestDeepReviewsLeaveNoLargeStacks(t *testing.T) {
	h, deep := newHandler(io.Discard), strings.Repeat("[", 9000)+strings.Repeat("]", 9000)
	for range 50 {
		answered := make(chan int)
		go func() {
			answered <- post(h, strings.NewReader(`{"x":`+deep+`,"request":{"uid":"u"}}`)).Code
			<-t.Context().Done()
		}()
		if code := <-answered; code != http.StatusOK {
			t.Fatalf("status %d", code)
		}
	}
	runtime.GC()
	var stats runtime.MemStats
	if runtime.ReadMemStats(&stats); stats.StackInuse > 16<<20 {
		t.Errorf("50 idle connections hold %d MiB of stack", stats.StackInuse>>20)
	}
}

// discard is a ResponseWriter that costs nothing.
type discard struct{ header http.Header }

func (d discard) Header() http.Header       { return d.header }
func (discard) Write(p []byte) (int, error) { return len(p), nil }
func (discard) WriteHeader(status int)      { panic(status) }

func BenchmarkReview(b *testing.B) {
	for _, kilobytes := range []int{1, 60, 1000} {
		b.Run(fmt.Sprint(kilobytes, "KB"), func(b *testing.B) {
			h, body, w := newHandler(io.Discard), sizedReview(kilobytes*1000), discard{http.Header{}}
			reader := bytes.NewReader(body)
			request := httptest.NewRequest(http.MethodPost, Path, reader)
			request.Header.Set("Content-Type", "application/json")
			b.SetBytes(int64(len(body)))
			b.ReportAllocs()
			for b.Loop() {
				reader.Reset(body)
				h.ServeHTTP(w, request)
			}
		})
	}
}
