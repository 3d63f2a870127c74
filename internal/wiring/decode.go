package wiring

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/valyala/fastjson"
)

// A volume's tokens are searched once for each container, so their number and
// the length of their paths are bounded. Others count as not being tokens.
const (
	maxTokens    = 32
	maxTokenPath = 255
)

var parsers fastjson.ParserPool

// UnmarshalJSON reads the view from a whole pod.
func (p *Pod) UnmarshalJSON(data []byte) error {
	parser := parsers.Get()
	defer parsers.Put(parser)
	object, err := parser.ParseBytes(data)
	if err != nil {
		// The parser's own message quotes the input, which may hold secrets.
		return fmt.Errorf("the pod is not JSON, or nests deeper than %d levels", fastjson.MaxDepth)
	}
	return p.Decode(object)
}

// Decode reads the view from a parsed pod, and keeps no reference to it.
func (p *Pod) Decode(object *fastjson.Value) error {
	metadata, spec := Field(object, "metadata"), Field(object, "spec")
	if !isObject(metadata) || !isObject(spec) {
		return errors.New("the object is not a pod: it lacks metadata or spec")
	}
	selector := Field(spec, "nodeSelector")
	resources := Field(spec, "resources")
	*p = Pod{
		Namespace:      Text(metadata, "namespace"),
		ServiceAccount: cmp.Or(Text(spec, "serviceAccountName"), "default"),
		Labels:         decodeKeys(Field(metadata, "labels")),
		Annotations:    decodeKeys(Field(metadata, "annotations")),
		HostNetwork:    Field(spec, "hostNetwork").GetBool(),
		Windows: Text(Field(spec, "os"), "name") == "windows" ||
			Text(selector, "kubernetes.io/os") == "windows" ||
			Text(selector, "beta.kubernetes.io/os") == "windows",
		RunAsUser: Field(Field(spec, "securityContext"), "runAsUser").GetInt64(),
		HasResources: decodeResources(Field(resources, "requests")) != Resources{} ||
			decodeResources(Field(resources, "limits")) != Resources{},
		InitContainers: decodeList(Field(spec, "initContainers"), decodeContainer),
		Containers:     decodeList(Field(spec, "containers"), decodeContainer),
		Volumes:        decodeList(Field(spec, "volumes"), decodeVolume),
	}
	for _, owner := range Field(metadata, "ownerReferences").GetArray() {
		if Field(owner, "controller").GetBool() {
			p.Controller = Controller{APIVersion: Text(owner, "apiVersion"), Kind: Text(owner, "kind"), Name: Text(owner, "name"), UID: Text(owner, "uid")}
		}
	}
	_, profiled := p.Labels[fargateLabel]
	p.Fargate = profiled || Text(spec, "schedulerName") == "fargate-scheduler"
	return nil
}

// Field returns an object's member, or nil. As in the API server, letter case
// counts and the last of duplicates wins; the library's Get takes the first.
func Field(object *fastjson.Value, name string) (member *fastjson.Value) {
	object.GetObject().Visit(func(key []byte, v *fastjson.Value) {
		if string(key) == name {
			member = v
		}
	})
	return member
}

// Text returns a copy of an object's string member, or "".
func Text(object *fastjson.Value, name string) string {
	return string(Field(object, name).GetStringBytes())
}

func isObject(v *fastjson.Value) bool { return v != nil && v.Type() == fastjson.TypeObject }
func isArray(v *fastjson.Value) bool  { return v != nil && v.Type() == fastjson.TypeArray }

func decodeList[T any](list *fastjson.Value, decode func(*fastjson.Value) T) []T {
	if !isArray(list) {
		return nil
	}
	items := list.GetArray()
	decoded := make([]T, len(items))
	for i, item := range items {
		decoded[i] = decode(item)
	}
	return decoded
}

func decodeKeys(object *fastjson.Value) map[string]string {
	if !isObject(object) {
		return nil
	}
	kept := map[string]string{}
	object.GetObject().Visit(func(key []byte, v *fastjson.Value) {
		if readsKey(key) {
			kept[string(key)] = string(v.GetStringBytes())
		}
	})
	return kept
}

func readsKey(key []byte) bool {
	switch string(key) {
	case SkipLabel, PodIdentityLabel, LateBindingLabel, fargateLabel, RepairLabel,
		WiredAnnotation, WaitAnnotation, RegionAnnotation, mirrorAnnotation, doNotDisruptAnnotation, safeToEvictAnnotation:
		return true
	}
	return bytes.HasSuffix(key, []byte(skipSuffix)) || bytes.HasSuffix(key, []byte(expirationSuffix))
}

func decodeContainer(object *fastjson.Value) Container {
	resources := Field(object, "resources")
	return Container{
		Name:       Text(object, "name"),
		Env:        decodeEnv(Field(object, "env")),
		HasEnvFrom: len(Field(object, "envFrom").GetArray()) > 0,
		Mounts:     decodeList(Field(object, "volumeMounts"), decodeMount),
		Requests:   decodeResources(Field(resources, "requests")),
		Limits:     decodeResources(Field(resources, "limits")),
	}
}

func decodeEnv(list *fastjson.Value) []EnvVar {
	if !isArray(list) {
		return nil
	}
	kept := []EnvVar{}
	for i, item := range list.GetArray() {
		name := Field(item, "name").GetStringBytes()
		read, secret := readsVariable(name)
		if !read {
			continue
		}
		v := EnvVar{Index: i, Name: string(name), Opaque: isObject(Field(item, "valueFrom"))}
		if value := Field(item, "value").GetStringBytes(); secret {
			v.Opaque = v.Opaque || len(value) > 0
		} else {
			v.Value = string(value)
		}
		kept = append(kept, v)
	}
	return kept
}

// readsVariable counts proxy URLs as secret, since they often carry a password.
func readsVariable(name []byte) (read, secret bool) {
	switch string(name) {
	case EnvFullURI, EnvTokenFile, EnvRoleARN, EnvWebIdentityFile, EnvRegion, EnvDefaultRegion,
		EnvRegionalSTS, EnvMetadataDisabled, EnvMetadataMode, envRelativeURI, envProfile,
		"NO_PROXY", "no_proxy":
		return true, false
	case envAccessKeyID, envAuthValue, "HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy":
		return true, true
	}
	return false, false
}

func decodeMount(object *fastjson.Value) Mount {
	return Mount{
		Volume:  Text(object, "name"),
		Path:    Text(object, "mountPath"),
		SubPath: cmp.Or(Text(object, "subPath"), Text(object, "subPathExpr")),
	}
}

func decodeResources(object *fastjson.Value) Resources {
	return Resources{CPU: Text(object, "cpu"), Memory: Text(object, "memory")}
}

func decodeVolume(object *fastjson.Value) Volume {
	volume := Volume{Name: Text(object, "name")}
	for _, source := range Field(Field(object, "projected"), "sources").GetArray() {
		token := Field(source, "serviceAccountToken")
		if file := Text(token, "path"); file != "" && len(file) <= maxTokenPath && len(volume.Tokens) < maxTokens {
			volume.Tokens = append(volume.Tokens, ProjectedToken{Audience: Text(token, "audience"), File: file})
		}
	}
	return volume
}
