package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// Resource names a collection in the API. The core group is "".
type Resource struct {
	Group, Version, Plural string
}

func (r Resource) String() string {
	return schema.GroupResource{Group: r.Group, Resource: r.Plural}.String()
}

// Key names one object. Namespace is empty for a cluster-scoped one.
type Key struct {
	Namespace, Name string
}

func (k Key) String() string { return path.Join(k.Namespace, k.Name) }

// Meta is the metadata that every narrow struct must decode. Embed it in the
// struct's metadata field.
type Meta struct {
	Name            string `json:"name,omitempty"`
	Namespace       string `json:"namespace,omitempty"`
	ResourceVersion string `json:"resourceVersion,omitempty"`
}

// Key returns the object's key.
func (m Meta) Key() Key { return Key{Namespace: m.Namespace, Name: m.Name} }

// Object is a narrow struct that API objects decode into. Identity has a value receiver.
type Object interface {
	Identity() Meta
}

// Client is a JSON client for the API server. Its errors work with apimachinery's
// errors.IsNotFound and the like.
type Client struct {
	rest *rest.RESTClient
}

// NewClient connects to nothing yet.
func NewClient(config *rest.Config) (*Client, error) {
	scheme := runtime.NewScheme()
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config = rest.CopyConfig(config)
	config.ContentConfig = rest.ContentConfig{NegotiatedSerializer: serializer.NewCodecFactory(scheme).WithoutConversion()}
	client, err := rest.UnversionedRESTClientFor(config)
	if err != nil {
		return nil, fmt.Errorf("set up the Kubernetes client: %w", err)
	}
	return &Client{rest: client}, nil
}

// at makes one try. client-go would pause a second and try again after a reset
// connection, while a pod waits to hear that the API server is away.
func (c *Client) at(verb, absPath string) *rest.Request {
	return c.rest.Verb(verb).AbsPath(absPath).MaxRetries(0)
}

func (c *Client) request(verb string, resource Resource, namespace string) *rest.Request {
	prefix := path.Join("/apis", resource.Group, resource.Version)
	if resource.Group == "" {
		prefix = path.Join("/api", resource.Version)
	}
	return c.at(verb, prefix).NamespaceIfScoped(namespace, namespace != "").Resource(resource.Plural)
}

// Read returns the body at a path that is not a resource, such as /openid/v1/jwks.
func (c *Client) Read(ctx context.Context, absPath string) ([]byte, error) {
	return body(c.at("GET", absPath).Do(ctx))
}

// Get reads one object from storage, past any cache.
func Get[T Object](ctx context.Context, c *Client, resource Resource, key Key) (*T, error) {
	data, err := body(c.request("GET", resource, key.Namespace).Name(key.Name).Do(ctx))
	if err != nil {
		return nil, err
	}
	return decodeObject[T](data, resource, key)
}

func decodeObject[T Object](data []byte, resource Resource, key Key) (*T, error) {
	object := new(T)
	if err := json.Unmarshal(data, object); err != nil {
		return nil, fmt.Errorf("decode %s %s: %w", resource, key, err)
	}
	return object, nil
}

// body prefers Error to the error of Raw, which lacks the server's message.
func body(result rest.Result) ([]byte, error) {
	if err := result.Error(); err != nil {
		return nil, err
	}
	return result.Raw()
}
