{{/* Takes a component's name. Selectors are immutable, so these never change. */}}
{{- define "podcreds.selector" -}}
app.kubernetes.io/name: podcreds
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes maps, and gives their union. Unlike with `merge`, the last wins even if its value is empty. */}}
{{- define "podcreds.union" -}}
{{- $all := dict }}
{{- range . }}{{ range $key, $value := . }}{{ $_ := set $all $key $value }}{{ end }}{{ end }}
{{- toYaml $all }}
{{- end }}

{{/*
Takes (list $ component) and, optionally, a dict that holds any of: name, in place of
podcreds-<component>; labels, which cannot replace the chart's own; and annotations.
*/}}
{{- define "podcreds.metadata" -}}
{{- $root := first . }}
{{- $component := index . 1 }}
{{- $more := append . dict | rest | rest | first }}
{{- $own := include "podcreds.selector" $component | fromYaml }}
{{- $_ := set $own "app.kubernetes.io/instance" $root.Release.Name }}
{{- $_ := set $own "app.kubernetes.io/version" (include "podcreds.tag" $root | trunc 63 | trimAll "-._") -}}
name: {{ $more.name | default (printf "podcreds-%s" $component) }}
labels:
  {{- include "podcreds.union" (list $root.Values.commonLabels $more.labels $own) | nindent 2 }}
{{- if or $root.Values.commonAnnotations $more.annotations }}
annotations:
  {{- include "podcreds.union" (list $root.Values.commonAnnotations $more.annotations) | nindent 2 }}
{{- end }}
{{- end }}

{{/* Takes the same. */}}
{{- define "podcreds.namespacedMetadata" -}}
{{ include "podcreds.metadata" . }}
namespace: {{ include "podcreds.namespace" (first .) | quote }}
{{- end }}
