package kube

import (
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Target names what a write goes to: an object, or one of its subresources.
type Target struct {
	Resource    Resource
	Key         Key
	Subresource string
}

func (c *Client) target(verb string, t Target) *rest.Request {
	request := c.request(verb, t.Resource, t.Key.Namespace).Name(t.Key.Name)
	if t.Subresource != "" {
		request.SubResource(t.Subresource)
	}
	return request
}

// Create writes a new object.
func Create[T Object](ctx context.Context, c *Client, resource Resource, object T) error {
	_, err := send(ctx, c.request("POST", resource, object.Identity().Namespace), runtime.ContentTypeJSON, object)
	return err
}

// Post sends a request, such as an Eviction, to a subresource.
func Post[T any](ctx context.Context, c *Client, t Target, request T) error {
	_, err := send(ctx, c.target("POST", t), runtime.ContentTypeJSON, request)
	return err
}

// Update replaces an object, so whatever its struct leaves out is lost. It fails
// with a conflict unless the object has the stored resource version.
func Update[T Object](ctx context.Context, c *Client, resource Resource, object T) (stored *T, err error) {
	key := object.Identity().Key()
	data, err := send(ctx, c.target("PUT", Target{Resource: resource, Key: key}), runtime.ContentTypeJSON, object)
	if err != nil {
		return nil, err
	}
	return decodeObject[T](data, resource, key)
}

// Patch encodes a patch as JSON and applies it. One that sets metadata.resourceVersion
// fails with a conflict unless that is the stored version.
func Patch[T any](ctx context.Context, c *Client, t Target, kind types.PatchType, patch T) error {
	_, err := send(ctx, c.target("PATCH", t), string(kind), patch)
	return err
}

// Delete removes an object.
func (c *Client) Delete(ctx context.Context, resource Resource, key Key) error {
	return c.target("DELETE", Target{Resource: resource, Key: key}).Do(ctx).Error()
}

// send returns the body of the answer.
func send[T any](ctx context.Context, request *rest.Request, contentType string, value T) ([]byte, error) {
	data, err := json.Marshal(value)
	if err != nil {
		return nil, fmt.Errorf("encode %T: %w", value, err)
	}
	return body(request.SetHeader("Content-Type", contentType).Body(data).Do(ctx))
}
