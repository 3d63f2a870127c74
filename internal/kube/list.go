package kube

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// Query selects objects to list or watch.
type Query struct {
	Resource Resource
	// Namespace is empty for all of them.
	Namespace     string
	FieldSelector string
	LabelSelector string
	// MetadataOnly has the server leave out everything but metadata.
	MetadataOnly bool
}

func (c *Client) query(q Query, metadataKind string, params map[string]string) *rest.Request {
	request := c.request("GET", q.Resource, q.Namespace)
	params["fieldSelector"], params["labelSelector"] = q.FieldSelector, q.LabelSelector
	for name, value := range params {
		if value != "" {
			request.Param(name, value)
		}
	}
	if q.MetadataOnly {
		request.SetHeader("Accept", "application/json;as="+metadataKind+";g=meta.k8s.io;v=v1")
	}
	return request
}

// pageSize bounds what the API server holds for one consistent list.
const pageSize = 2000

// List calls each for every object that is stored now. It holds one object at a time.
func List[T Object](ctx context.Context, c *Client, q Query, each func(*T)) error {
	_, err := list(ctx, c, q, "", each)
	return err
}

// list returns the listing's resource version. Given a version, the server
// answers from its watch cache, in one piece and no older than that.
func list[T Object](ctx context.Context, c *Client, q Query, version string, each func(*T)) (string, error) {
	params := map[string]string{"resourceVersion": version}
	if version == "" {
		params["limit"] = strconv.Itoa(pageSize)
	}
	for {
		meta, err := page(ctx, c, q, params, each)
		if err != nil || meta.Continue == "" {
			return meta.ResourceVersion, err
		}
		params["continue"] = meta.Continue
	}
}

func page[T Object](ctx context.Context, c *Client, q Query, params map[string]string, each func(*T)) (metav1.ListMeta, error) {
	stream, err := c.query(q, "PartialObjectMetadataList", params).Stream(ctx)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer func() { _ = stream.Close() }()
	meta, err := decodeList(stream, each)
	if err != nil {
		return meta, fmt.Errorf("read the list of %s: %w", q.Resource, err)
	}
	return meta, nil
}

// decodeList fails on a body that ends early, so that a cut listing is never taken for a short one.
func decodeList[T Object](stream io.Reader, each func(*T)) (metav1.ListMeta, error) {
	var meta metav1.ListMeta
	decoder := json.NewDecoder(stream)
	if _, err := decoder.Token(); err != nil {
		return meta, err
	}
	for decoder.More() {
		field, err := decoder.Token()
		if err != nil {
			return meta, err
		}
		switch field {
		case "metadata":
			err = decoder.Decode(&meta)
		case "items":
			err = decodeItems(decoder, each)
		default:
			err = decoder.Decode(new(json.RawMessage))
		}
		if err != nil {
			return meta, err
		}
	}
	_, err := decoder.Token()
	return meta, err
}

func decodeItems[T Object](decoder *json.Decoder, each func(*T)) error {
	if open, err := decoder.Token(); err != nil || open == nil {
		return err
	}
	for decoder.More() {
		object := new(T)
		if err := decoder.Decode(object); err != nil {
			return err
		}
		each(object)
	}
	_, err := decoder.Token()
	return err
}
