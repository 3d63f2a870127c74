package kube

import (
	"context"
	"encoding/json"
	"io"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
)

// source hides the wire type from a Cache.
type source[V comparable] interface {
	Get(ctx context.Context, key Key) (*item[V], error)
	List(ctx context.Context, version string, tracked func() []Key) (listing[V], error)
	Watch(ctx context.Context, options metav1.ListOptions, closed func()) (*events, error)
}

type typedSource[W Object, V comparable] struct {
	CacheConfig[W, V]
}

func (s typedSource[W, V]) reduce(object *W) *item[V] {
	value, present := s.Keep(object)
	return &item[V]{meta: (*object).Identity(), value: value, present: present}
}

func (s typedSource[W, V]) Get(ctx context.Context, key Key) (*item[V], error) {
	object, err := Get[W](ctx, s.Client, s.Query.Resource, key)
	if apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) {
		return &item[V]{meta: Meta{Namespace: key.Namespace, Name: key.Name}}, nil
	}
	if err != nil {
		return nil, err
	}
	return s.reduce(object), nil
}

func (s typedSource[W, V]) List(ctx context.Context, version string, tracked func() []Key) (listing[V], error) {
	result := listing[V]{values: map[Key]V{}, whole: true}
	keep := func(next *item[V]) {
		if next.present {
			result.values[next.meta.Key()] = next.value
		}
	}
	keepObject := func(object *W) { keep(s.reduce(object)) }
	if s.ListUpTo > 0 {
		// A page of one tells the size of the collection and a version to watch from.
		first, err := page(ctx, s.Client, s.Query, map[string]string{"limit": "1"}, keepObject)
		result.version = first.ResourceVersion
		if err != nil || first.Continue == "" {
			return result, err
		}
		clear(result.values)
		if rest := first.RemainingItemCount; rest == nil || *rest >= s.ListUpTo {
			result.whole, result.read = false, tracked()
			for _, key := range result.read {
				next, err := s.Get(ctx, key)
				if err != nil {
					return result, err
				}
				keep(next)
			}
			return result, nil
		}
		version = first.ResourceVersion
	}
	var err error
	result.version, err = list(ctx, s.Client, s.Query, version, keepObject)
	return result, err
}

func (s typedSource[W, V]) Watch(ctx context.Context, options metav1.ListOptions, closed func()) (*events, error) {
	stream, err := s.Client.query(s.Query, "PartialObjectMetadata", map[string]string{
		"watch":               "true",
		"allowWatchBookmarks": "true",
		"resourceVersion":     options.ResourceVersion,
		"timeoutSeconds":      strconv.FormatInt(*options.TimeoutSeconds, 10),
	}).Stream(ctx)
	if err != nil {
		return nil, err
	}
	decode := func(kind watch.EventType, data []byte) (runtime.Object, error) {
		object := new(W)
		if err := json.Unmarshal(data, object); err != nil {
			return nil, err
		}
		if kind == watch.Bookmark {
			return &item[V]{meta: (*object).Identity()}, nil
		}
		return s.reduce(object), nil
	}
	return &events{stream: stream, decoder: json.NewDecoder(stream), decode: decode, closed: closed}, nil
}

// events reads a watch stream for watch.StreamWatcher.
type events struct {
	stream  io.Closer
	decoder *json.Decoder
	decode  func(watch.EventType, []byte) (runtime.Object, error)
	closed  func()
}

func (e *events) Decode() (watch.EventType, runtime.Object, error) {
	var event struct {
		Type   watch.EventType `json:"type"`
		Object json.RawMessage `json:"object"`
	}
	if err := e.decoder.Decode(&event); err != nil {
		return "", nil, err
	}
	if event.Type == watch.Error {
		status := &metav1.Status{}
		return event.Type, status, json.Unmarshal(event.Object, status)
	}
	object, err := e.decode(event.Type, event.Object)
	return event.Type, object, err
}

func (e *events) Close() {
	_ = e.stream.Close()
	e.closed()
}

// AsObject turns a broken stream into the error event that makes the reflector list again.
func (*events) AsObject(err error) runtime.Object {
	return &apierrors.NewInternalError(err).ErrStatus
}
