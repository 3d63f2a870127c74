// Package cluster is the CLI's read-only access to Kubernetes and to the agents.
// It never reads a Secret. It links the core types but not the clientset.
package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/pager"

	"podcreds.io/podcreds/internal/kube"
)

// Client reads core objects as protobuf, which costs the API server and the
// network a fraction of what JSON does, and all others into narrow structs.
type Client struct {
	// InstallNamespace, if set, is where podcreds runs.
	InstallNamespace string

	config *rest.Config
	core   *rest.RESTClient
	narrow *kube.Client
}

// New connects to nothing yet.
func New(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := corev1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	typed := rest.CopyConfig(config)
	typed.APIPath, typed.GroupVersion = "/api", &corev1.SchemeGroupVersion
	typed.ContentType, typed.NegotiatedSerializer = runtime.ContentTypeProtobuf, serializer.NewCodecFactory(scheme).WithoutConversion()
	core, err := rest.RESTClientFor(typed)
	if err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client: %w", err)
	}
	narrow, err := kube.NewClient(config)
	return &Client{config: config, core: core, narrow: narrow}, err
}

// Reach fails if the cluster does not answer or does not accept the user.
func (c *Client) Reach(ctx context.Context) error {
	err := c.core.Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	server := c.core.Get().URL().Host
	switch {
	case err == nil, apierrors.IsForbidden(err):
		return nil
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster at %s does not accept your credentials: log in again", server)
	}
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("cannot reach the cluster at %s: %w", server, err)
}

// Read is the outcome of a read that the caller can do without.
type Read[T any] struct {
	Value T
	Err   error
}

// Result pairs a value with its error.
func Result[T any](value T, err error) Read[T] { return Read[T]{value, err} }

// DeniedError is a right that the user lacks.
type DeniedError struct {
	Verb, Resource, Namespace string
}

func (e *DeniedError) Error() string {
	text := "you may not " + e.Verb + " " + e.Resource
	if e.Namespace != "" {
		text += " in namespace " + e.Namespace
	}
	return text
}

// named gives an error the words of an RBAC rule.
func named(err error, verb, resource, namespace string) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsForbidden(err):
		return &DeniedError{verb, resource, namespace}
	}
	return fmt.Errorf("cannot %s %s: %w", verb, resource, err)
}

// pointer is the pointer type of a core object.
type pointer[T any] interface {
	*T
	runtime.Object
}

// Get reads a core object. It returns nil if there is none.
func Get[T any, P pointer[T]](ctx context.Context, c *Client, resource, namespace, name string) (*T, error) {
	object := new(T)
	err := c.core.Get().NamespaceIfScoped(namespace, namespace != "").Resource(resource).Name(name).Do(ctx).Into(P(object))
	if err != nil {
		return nil, named(ignoreMissing(err), "get", resource, namespace)
	}
	return object, nil
}

func ignoreMissing(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// Query selects core objects. An empty namespace means all.
type Query struct {
	Resource, Namespace string
	Labels              string
	Fields              []string
}

// pageSize keeps a page of large pods within some tens of megabytes.
const pageSize = 1000

// Each calls visit for every object, from one goroutine, while the next page is being read.
func Each[T any, P pointer[T]](ctx context.Context, c *Client, q Query, visit func(*T)) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return c.core.Get().NamespaceIfScoped(q.Namespace, q.Namespace != "").Resource(q.Resource).
			VersionedParams(&options, metav1.ParameterCodec).Do(ctx).Get()
	})
	pages.PageSize, pages.PageBufferSize = pageSize, 1
	options := metav1.ListOptions{LabelSelector: q.Labels, FieldSelector: strings.Join(q.Fields, ",")}
	err := pages.EachListItem(ctx, options, func(item runtime.Object) error {
		object, ok := item.(P)
		if !ok {
			return fmt.Errorf("the list holds a %T", item)
		}
		visit(object)
		return nil
	})
	return named(err, "list", q.Resource, q.Namespace)
}

// List returns every object.
func List[T any, P pointer[T]](ctx context.Context, c *Client, q Query) ([]*T, error) {
	var all []*T
	err := Each[T, P](ctx, c, q, func(object *T) { all = append(all, object) })
	return all, err
}

// Object is embedded by the narrow structs of kinds outside the core group.
type Object struct {
	Metadata metav1.ObjectMeta `json:"metadata"`
}

// Identity implements kube.Object.
func (o Object) Identity() kube.Meta {
	return kube.Meta{Namespace: o.Metadata.Namespace, Name: o.Metadata.Name}
}

// GetNarrow is Get for other kinds. A kind that the cluster lacks has no objects.
func GetNarrow[T kube.Object](ctx context.Context, c *Client, resource kube.Resource, key kube.Key) (*T, error) {
	object, err := kube.Get[T](ctx, c.narrow, resource, key)
	return object, named(ignoreMissing(err), "get", resource.String(), key.Namespace)
}

// ListNarrow is List for other kinds. A kind that the cluster lacks has no objects.
func ListNarrow[T kube.Object](ctx context.Context, c *Client, q kube.Query) ([]*T, error) {
	var all []*T
	err := kube.List(ctx, c.narrow, q, func(object *T) { all = append(all, object) })
	return all, named(ignoreMissing(err), "list", q.Resource.String(), q.Namespace)
}

// Names returns the names of a kind's objects, or none if they cannot be listed.
func (c *Client) Names(ctx context.Context, resource kube.Resource, namespace string) []string {
	objects, _ := ListNarrow[Object](ctx, c, kube.Query{Resource: resource, Namespace: namespace, MetadataOnly: true})
	names := make([]string, len(objects))
	for i, object := range objects {
		names[i] = object.Metadata.Name
	}
	return names
}

// Serves reports whether the cluster has an API group.
func (c *Client) Serves(ctx context.Context, group string) bool {
	_, err := c.narrow.Read(ctx, "/apis/"+group)
	return err == nil
}

// Issuer returns the issuer of the cluster's tokens, or "" if the user may not read it.
func (c *Client) Issuer(ctx context.Context) string {
	var discovery struct {
		Issuer string `json:"issuer"`
	}
	data, err := c.narrow.Read(ctx, "/.well-known/openid-configuration")
	if err != nil || json.Unmarshal(data, &discovery) != nil {
		return ""
	}
	return discovery.Issuer
}
