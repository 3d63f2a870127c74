package wiring

import (
	"bytes"
	"slices"
	"strings"

	"podcreds.io/podcreds/internal/jsonread"
)

func (c *Container) decode(r *reader) {
	var image []byte
	for name := range r.Members() {
		switch string(name) {
		case "name":
			c.Name = r.Text()
		case "image":
			image = r.Bytes()
		case "targetContainerName":
			c.Target = r.Text()
		case "restartPolicy":
			c.Sidecar = string(r.Bytes()) == "Always"
		case "env":
			c.Env, c.EnvSlot = decodeEnv(r)
		case "envFrom":
			c.EnvFrom = jsonread.List(r, decodeEnvSource)
		case "volumeMounts":
			c.Mounts = jsonread.List(r, decodeMount)
		case "volumeDevices":
			c.Devices = jsonread.List(r, decodeDevice)
		case "resources":
			c.Requests, c.Limits = decodeRequirements(r)
		case "securityContext":
			c.RunAs = decodeSecurityContext(r).RunAs
		}
	}
	if isHelper(c.Name) {
		c.Image = string(image)
	}
}

func decodeEnv(r *reader) (kept []EnvVar, slot int) {
	if r.Is('[') {
		kept = []EnvVar{}
	}
	referred := false
	for i := range r.Items() {
		var name, value, from []byte
		for field := range r.Members() {
			switch string(field) {
			case "name":
				name = r.Bytes()
			case "value":
				value = r.Bytes()
			case "valueFrom":
				from = r.Object()
			}
		}
		// Our own region entries refer to each other, and must stay together.
		if referred = referred || bytes.Contains(value, []byte("$(AWS_")) && !isRegion(string(name)); !referred {
			slot = i + 1
		}
		if read, secret := readsVariable(name); read {
			v := EnvVar{Index: i, Name: string(name), From: from != nil, Hidden: Secret(from), Opaque: from != nil || secret && len(value) > 0}
			if !secret {
				v.Value = string(value)
			} else if !v.From && strings.EqualFold(v.Name, "HTTPS_PROXY") {
				v.Hidden = Secret(value)
			}
			kept = append(kept, v)
		}
	}
	return kept, slot
}

// readsVariable counts proxy URLs as secret, since they often carry a password.
func readsVariable(name []byte) (read, secret bool) {
	switch string(name) {
	case envAccessKeyID, envAuthValue, "HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy":
		return true, true
	case EnvFullURI, EnvTokenFile, EnvRoleARN, envSessionName, EnvWebIdentityFile, EnvRegion, EnvDefaultRegion,
		EnvRegionalSTS, EnvMetadataDisabled, EnvMetadataMode, envRelativeURI, envProfile, envAddedImage, envAssociation:
		return true, false
	}
	return leadsToSTS(string(name)), false
}

func decodeEnvSource(r *reader) (source EnvSource, valid bool) {
	for name := range r.Members() {
		switch string(name) {
		case "prefix":
			source.Prefix = r.Text()
		case "configMapRef":
			source.ConfigMap = jsonread.Member(r, "name", (*reader).Text)
		case "secretRef":
			source.Secret = jsonread.Member(r, "name", (*reader).Text)
		}
	}
	return source, source.ConfigMap != "" || source.Secret != ""
}

func decodeMount(r *reader) (m Mount, valid bool) {
	var expression string
	for name := range r.Members() {
		switch string(name) {
		case "name":
			m.Volume = r.Text()
		case "mountPath":
			m.Path = r.Text()
		case "subPath":
			m.SubPath = r.Text()
		case "subPathExpr":
			expression = r.Text()
		case "readOnly":
			m.ReadOnly = r.Bool()
		case markField:
			m.Marked = string(r.Bytes()) == markValue
		}
	}
	if m.SubPath == "" {
		m.SubPath = expression
	}
	return m, m.Volume != "" && m.Path != ""
}

func decodeDevice(r *reader) (string, bool) {
	file := jsonread.Member(r, "devicePath", (*reader).Text)
	return file, file != ""
}

func decodeRequirements(r *reader) (requests, limits Resources) {
	for name := range r.Members() {
		switch string(name) {
		case "requests":
			requests = decodeResources(r)
		case "limits":
			limits = decodeResources(r)
		}
	}
	return requests, limits
}

func decodeResources(r *reader) (amounts Resources) {
	for name := range r.Members() {
		if i := slices.Index(resourceNames[:], string(name)); i >= 0 {
			amounts[i] = r.Text()
		}
	}
	return amounts
}
