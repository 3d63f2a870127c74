package wiring

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"podcreds.io/podcreds/internal/jsonread"
)

// The view bounds the lists whose items cost the most, and drops items of the
// others that lack a required field. It therefore takes a small multiple of the
// pod's own size at most.
const (
	// maxItems bounds each kind of container, and volumes. A patch has no room for more containers.
	maxItems = 2000
	// A volume's tokens are searched once for each container, so their number and
	// the length of their paths are bounded. Others count as not being tokens.
	maxTokens    = 32
	maxTokenPath = 255
)

type reader = jsonread.Reader

// UnmarshalJSON reads the view from a whole pod.
func (p *Pod) UnmarshalJSON(data []byte) (err error) {
	if syntax := jsonread.Read(data, func(r *reader) { err = p.Decode(r) }); syntax != nil {
		return fmt.Errorf("the pod is %w", syntax)
	}
	return err
}

// Decode reads the view from the reader's next value, and keeps no reference to the input.
func (p *Pod) Decode(r *jsonread.Reader) error {
	var meta metadata
	var hasMetadata, hasSpec bool
	var err error
	for name := range r.Members() {
		switch string(name) {
		case "metadata":
			hasMetadata, meta = r.Is('{'), decodeMetadata(r)
		case "spec":
			hasSpec, err = r.Is('{'), p.decodeSpec(r)
		}
	}
	if !hasMetadata || !hasSpec {
		err = errors.New("the object is not a pod: it lacks metadata or spec")
	}
	if err != nil {
		*p = Pod{}
		return err
	}
	p.Namespace, p.Labels, p.Annotations, p.Controller = meta.namespace, meta.labels, meta.annotations, meta.controller
	_, profiled := p.Labels[fargateLabel]
	if p.Fargate = p.Fargate || profiled; p.Agentless() {
		p.Name = cmp.Or(string(meta.name), string(bytes.TrimSuffix(meta.prefix, []byte("-"))))
	}
	return nil
}

type metadata struct {
	namespace           string
	name, prefix        []byte
	labels, annotations map[string]string
	controller          Controller
}

func decodeMetadata(r *reader) (m metadata) {
	for name := range r.Members() {
		switch string(name) {
		case "namespace":
			m.namespace = r.Text()
		case "name":
			m.name = r.Bytes()
		case "generateName":
			m.prefix = r.Bytes()
		case "labels":
			m.labels = decodeKeys(r)
		case "annotations":
			m.annotations = decodeKeys(r)
		case "ownerReferences":
			m.controller = decodeController(r)
		}
	}
	return m
}

func decodeKeys(r *reader) (kept map[string]string) {
	if r.Is('{') {
		kept = map[string]string{}
	}
	for key := range r.Members() {
		if readsKey(key) {
			kept[string(key)] = r.Text()
		}
	}
	return kept
}

func readsKey(key []byte) bool {
	switch string(key) {
	case SkipLabel, PodIdentityLabel, LateBindingLabel, fargateLabel, RepairLabel,
		WiredAnnotation, WaitAnnotation, RelayAnnotation, RegionAnnotation, mirrorAnnotation, doNotDisruptAnnotation, safeToEvictAnnotation:
		return true
	}
	return bytes.HasSuffix(key, []byte(skipSuffix)) || bytes.HasSuffix(key, []byte(expirationSuffix))
}

func decodeController(r *reader) (controller Controller) {
	for range r.Items() {
		var owner Controller
		var controls bool
		for name := range r.Members() {
			switch string(name) {
			case "apiVersion":
				owner.APIVersion = r.Text()
			case "kind":
				owner.Kind = r.Text()
			case "name":
				owner.Name = r.Text()
			case "uid":
				owner.UID = r.Text()
			case "controller":
				controls = r.Bool()
			}
		}
		if controls {
			controller = owner
		}
	}
	return controller
}

func (p *Pod) decodeSpec(r *reader) error {
	*p = Pod{}
	var os, scheduler []byte
	var context securityContext
	var initErr, debugErr, volumeErr, err error
	for name := range r.Members() {
		switch string(name) {
		case "serviceAccountName":
			p.ServiceAccount = r.Text()
		case "hostNetwork":
			p.HostNetwork = r.Bool()
		case "securityContext":
			context = decodeSecurityContext(r)
		case "resources":
			requests, limits := decodeRequirements(r)
			p.HasResources = requests != Resources{} || limits != Resources{}
		case "initContainers":
			p.InitContainers, initErr = decodeBounded(r, "init containers", (*Container).decode)
		case "containers":
			p.Containers, err = decodeBounded(r, "containers", (*Container).decode)
		case "ephemeralContainers":
			p.Debuggers, debugErr = decodeBounded(r, "ephemeral containers", (*Container).decode)
		case "volumes":
			p.Volumes, volumeErr = decodeBounded(r, "volumes", (*Volume).decode)
		case "os":
			os = jsonread.Member(r, "name", (*reader).Bytes)
		case "schedulerName":
			scheduler = r.Bytes()
		case "nodeName":
			p.Nodes.Name = r.Text()
		case "nodeSelector":
			p.Nodes.Selector = decodeNodeSelector(r)
		case "affinity":
			p.Nodes.Terms = jsonread.Member(r, "nodeAffinity", decodeNodeAffinity)
		}
	}
	p.ServiceAccount, p.RunAs = cmp.Or(p.ServiceAccount, "default"), context.RunAs
	p.Windows = string(os) == "windows" || len(os) == 0 && (context.hostProcess || p.Nodes.always(wantsWindows))
	p.Fargate = string(scheduler) == "fargate-scheduler" || p.Nodes.always(wantsFargate)
	return cmp.Or(initErr, debugErr, volumeErr, err)
}

func decodeBounded[T any](r *reader, what string, decode func(*T, *reader)) (list []T, err error) {
	if r.Is('[') {
		list = []T{}
	}
	for i := range r.Items() {
		if i < maxItems {
			list = append(list, *new(T))
			decode(&list[i], r)
		} else if err == nil {
			err = fmt.Errorf("the pod is left unwired, because it has more than %d %s", maxItems, what)
		}
	}
	return list, err
}

type securityContext struct {
	RunAs
	hostProcess bool
}

func decodeSecurityContext(r *reader) (s securityContext) {
	for name := range r.Members() {
		switch string(name) {
		case "runAsUser":
			s.User = r.Int()
		case "runAsGroup":
			s.Group = r.Int()
		case "windowsOptions":
			s.hostProcess = jsonread.Member(r, "hostProcess", (*reader).Bool)
		}
	}
	return s
}

func (v *Volume) decode(r *reader) {
	var scratch, readOnly bool
	for name := range r.Members() {
		switch string(name) {
		case "name":
			v.Name = r.Text()
		case "emptyDir":
			scratch = true
		case "secret", "configMap", "downwardAPI", "image":
			readOnly = true
		case "projected":
			readOnly, v.Tokens = true, jsonread.Member(r, "sources", decodeTokens)
		}
	}
	if readOnly {
		v.Kind = ReadOnlyVolume
	} else if scratch {
		v.Kind = ScratchVolume
	}
}

func decodeTokens(r *reader) (tokens []ProjectedToken) {
	for range r.Items() {
		token := jsonread.Member(r, "serviceAccountToken", decodeToken)
		if token.File != "" && len(token.File) <= maxTokenPath && len(tokens) < maxTokens {
			tokens = append(tokens, token)
		}
	}
	return tokens
}

func decodeToken(r *reader) (token ProjectedToken) {
	for name := range r.Members() {
		switch string(name) {
		case "audience":
			token.Audience = r.Text()
		case "path":
			token.File = r.Text()
		}
	}
	return token
}
