package controlplane

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/yaml"
	"k8s.io/client-go/dynamic"

	"podcreds.io/podcreds/test/tools"
	"podcreds.io/podcreds/test/wait"
)

// InstallCRDs applies deploy/chart/crds.
func (c *ControlPlane) InstallCRDs(ctx context.Context) error {
	root, err := tools.Root()
	if err != nil {
		return err
	}
	files, err := filepath.Glob(filepath.Join(root, "deploy", "chart", "crds", "*.yaml"))
	if err != nil {
		return err
	}
	if len(files) == 0 {
		return errors.New("deploy/chart/crds holds no definitions")
	}
	for _, file := range files {
		manifest, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if err := c.Apply(ctx, manifest); err != nil {
			return fmt.Errorf("%s: %w", file, err)
		}
	}
	return nil
}

// Apply is a server-side apply of YAML documents, in order. It waits until each CRD is served.
func (c *ControlPlane) Apply(ctx context.Context, manifest []byte) error {
	decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(manifest), 4096)
	for {
		var object unstructured.Unstructured
		if err := decoder.Decode(&object.Object); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if len(object.Object) == 0 {
			continue
		}
		resource, err := c.resource(object.GroupVersionKind(), object.GetNamespace())
		if err != nil {
			return err
		}
		if _, err := resource.Apply(ctx, object.GetName(), &object, metav1.ApplyOptions{FieldManager: "test", Force: true}); err != nil {
			return err
		}
		if object.GetKind() == "CustomResourceDefinition" {
			if err := c.awaitServed(ctx, &object); err != nil {
				return err
			}
		}
	}
}

func (c *ControlPlane) awaitServed(ctx context.Context, crd *unstructured.Unstructured) error {
	group, _, _ := unstructured.NestedString(crd.Object, "spec", "group")
	kind, _, _ := unstructured.NestedString(crd.Object, "spec", "names", "kind")
	return wait.Until(ctx, crd.GetName(), func() error {
		var served metav1.APIGroup
		if err := c.Client.RESTClient().Get().AbsPath("/apis", group).Do(ctx).Into(&served); err != nil {
			return err
		}
		resource, err := c.resource(schema.GroupVersionKind{Group: group, Version: served.PreferredVersion.Version, Kind: kind}, "")
		if err != nil {
			return err
		}
		_, err = resource.List(ctx, metav1.ListOptions{Limit: 1})
		return err
	})
}

func (c *ControlPlane) resource(kind schema.GroupVersionKind, namespace string) (dynamic.ResourceInterface, error) {
	list, err := c.Client.ServerResourcesForGroupVersion(kind.GroupVersion().String())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", kind, err)
	}
	for _, r := range list.APIResources {
		if r.Kind != kind.Kind || strings.Contains(r.Name, "/") {
			continue
		}
		if !r.Namespaced {
			namespace = ""
		} else if namespace == "" {
			namespace = metav1.NamespaceDefault
		}
		return c.Dynamic.Resource(kind.GroupVersion().WithResource(r.Name)).Namespace(namespace), nil
	}
	return nil, fmt.Errorf("the API server does not serve %s", kind)
}
