// Package admission answers the API server's reviews of new pods. It never
// refuses one: what it cannot do becomes a warning.
package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"mime"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"podcreds.io/podcreds/internal/version"
	"podcreds.io/podcreds/internal/wiring"
)

// Path is where reviews are posted.
const Path = "/mutate"

// Reviews above smallBytes take turns in largeSlots, which bounds their memory
// and leaves ordinary pods unaffected.
const (
	smallBytes = 128 << 10
	largeSlots = 2
	largeWait  = 5 * time.Second
)

var errBusy = errors.New("too many large reviews are open")

// Gatherer finds the facts about a pod, and says what it could not find out.
type Gatherer interface {
	Gather(ctx context.Context, pod *wiring.Pod) (facts wiring.Facts, warnings []string)
}

// SiteReader finds out where a pod's added containers would run.
type SiteReader interface {
	Read(ctx context.Context, pod *wiring.Pod, arrived time.Time) wiring.Site
}

// Config describes a Handler.
type Config struct {
	Settings *wiring.Settings
	Facts    Gatherer
	Sites    SiteReader
	Metrics  prometheus.Registerer
	Log      *slog.Logger
}

// Handler serves Path.
type Handler struct {
	config  Config
	metrics *metrics
	buffers sync.Pool
	large   chan struct{}
}

// New registers the handler's metrics.
func New(config Config) *Handler {
	return &Handler{config: config, metrics: newMetrics(config.Metrics), large: make(chan struct{}, largeSlots)}
}

func (h *Handler) borrow() *bytes.Buffer {
	buffer, ok := h.buffers.Get().(*bytes.Buffer)
	if !ok {
		return &bytes.Buffer{}
	}
	buffer.Reset()
	return buffer
}

// giveBack drops what a rare large review has grown.
func (h *Handler) giveBack(buffer *bytes.Buffer) {
	if buffer.Cap() <= 2*smallBytes {
		h.buffers.Put(buffer)
	}
}

func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodPost {
		w.Header().Set("Allow", http.MethodPost)
		h.fail(w, r, http.StatusMethodNotAllowed, errors.New("reviews must be sent with POST"))
		return
	}
	if !isJSON(r.Header.Get("Content-Type")) {
		h.fail(w, r, http.StatusUnsupportedMediaType, errors.New("the Content-Type must be application/json"))
		return
	}
	review, err := h.read(w, r)
	switch {
	case errors.Is(err, errTooLarge):
		h.fail(w, r, http.StatusRequestEntityTooLarge, err)
	case errors.Is(err, errBusy):
		h.fail(w, r, http.StatusServiceUnavailable, err)
	case err != nil:
		h.fail(w, r, http.StatusBadRequest, err)
	default:
		h.write(w, review, h.answer(r.Context(), review))
	}
}

func isJSON(contentType string) bool {
	if contentType == "application/json" {
		return true
	}
	media, _, err := mime.ParseMediaType(contentType)
	return err == nil && media == "application/json"
}

func (h *Handler) read(w http.ResponseWriter, r *http.Request) (review, error) {
	tooLarge := func() error { return fmt.Errorf("%w: the limit is %d MiB", errTooLarge, maxReviewBytes>>20) }
	if r.ContentLength > maxReviewBytes {
		return review{}, tooLarge()
	}
	if r.ContentLength < 0 || r.ContentLength > smallBytes {
		select {
		case h.large <- struct{}{}:
			defer func() { <-h.large }()
		case <-time.After(largeWait):
			return review{}, errBusy
		}
	}
	buffer := h.borrow()
	defer h.giveBack(buffer)
	buffer.Grow(int(max(r.ContentLength, 0)) + bytes.MinRead)
	if _, err := buffer.ReadFrom(http.MaxBytesReader(w, r.Body, maxReviewBytes)); err != nil {
		if errors.As(err, new(*http.MaxBytesError)) {
			return review{}, tooLarge()
		}
		return review{}, fmt.Errorf("read the body: %w", err)
	}
	return parseReview(buffer.Bytes())
}

func (h *Handler) answer(ctx context.Context, r review) answer {
	if r.unreadable != nil {
		return answer{warnings: []string{"podcreds: " + r.unreadable.Error()}}
	}
	if r.pod == nil {
		return answer{}
	}
	if r.debugged != nil {
		return answer{patch: h.config.Settings.PatchDebuggers(r.pod, r.debugged)}
	}
	arrived := time.Now()
	var facts wiring.Facts
	var warnings []string
	if !r.pod.Skipped() {
		facts, warnings = h.config.Facts.Gather(ctx, r.pod)
	}
	if h.config.Settings.NeedsSite(r.pod, facts) {
		facts.Site = h.config.Sites.Read(ctx, r.pod, arrived)
	}
	pass := wiring.Pass{Version: version.Version, Random: rand.Uint32(), Unsure: len(warnings) > 0} //nolint:gosec // Jitter.
	result := h.config.Settings.Patch(r.pod, facts, pass)
	h.metrics.decided(result.Rule)
	if h.config.Log.Enabled(ctx, slog.LevelDebug) {
		h.config.Log.DebugContext(ctx, "reviewed a pod", "namespace", r.pod.Namespace, "account", r.pod.ServiceAccount,
			"rule", result.Rule, "changed", result.Patch != nil)
	}
	return answer{result.Patch, append(warnings, result.Warnings...)}
}

func (h *Handler) write(w http.ResponseWriter, r review, a answer) {
	buffer := h.borrow()
	defer h.giveBack(buffer)
	buffer.Write(r.appendReply(buffer.AvailableBuffer(), a))
	h.metrics.answered.Inc()
	header := w.Header()
	header["Content-Type"] = []string{"application/json"}
	// With the length known, a reply of any size goes out unchunked.
	header["Content-Length"] = []string{strconv.Itoa(buffer.Len())}
	_, _ = w.Write(buffer.Bytes())
}

// fail logs at debug level only, since anyone who reaches the port can cause it.
func (h *Handler) fail(w http.ResponseWriter, r *http.Request, status int, err error) {
	h.metrics.failed(r.Method, status)
	h.config.Log.DebugContext(r.Context(), "cannot read a review", "from", r.RemoteAddr, "error", err)
	http.Error(w, "podcreds: "+err.Error(), status)
}
