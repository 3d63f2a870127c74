{{/* Names are fixed: a cluster has one install, and the CLI finds it by them. */}}

{{- define "podcreds.clusterName" -}}
{{ .Values.clusterName }}
{{- end }}

{{- define "podcreds.region" -}}
{{ .Values.region | required "region is required: set it to the cluster's AWS region, such as eu-west-1" }}
{{- end }}

{{- define "podcreds.namespace" -}}
{{ .Values.namespaceOverride | default .Release.Namespace }}
{{- end }}

{{/* Update bots write the digest into the tag. */}}
{{- define "podcreds.tag" -}}
{{ regexReplaceAll "@?sha256:.*" .Values.image.tag "" | default .Chart.AppVersion }}
{{- end }}

{{/* A registry replaces the one that the repository names, which container runtimes tell by its first part. */}}
{{- define "podcreds.image" -}}
{{- $image := .Values.image }}
{{- $repository := $image.repository }}
{{- with .Values.global.imageRegistry | default $image.registry }}
  {{- $repository = printf "%s/%s" (trimSuffix "/" .) (regexReplaceAll "^(localhost|[^/]*[.:][^/]*)/" $repository "") }}
{{- end }}
{{- $repository }}:{{ include "podcreds.tag" . }}{{ with $image.digest | default $image.tag | regexFind "sha256:.*" }}@{{ . }}{{ end }}
{{- end }}

{{/* The URL that wired pods get. */}}
{{- define "podcreds.credentialsURL" -}}
http://{{ eq .Values.ipFamily "ipv6" | ternary "[fd00:ec2::23]" "169.254.170.23" }}
{{- if ne .Values.agent.port 80 }}:{{ .Values.agent.port }}{{ end }}/v1/credentials
{{- end }}

{{/* Takes a label selector, and gives it in the form of kubectl's --selector. */}}
{{- define "podcreds.selectorText" -}}
{{- $parts := list }}
{{- range $key, $value := .matchLabels }}{{ $parts = append $parts (printf "%s=%s" $key $value) }}{{ end }}
{{- range .matchExpressions }}
  {{- if .values }}
    {{- $parts = append $parts (printf "%s %s (%s)" .key (lower .operator) (join "," .values)) }}
  {{- else if .key }}
    {{- $parts = append $parts (eq .operator "Exists" | ternary .key (printf "!%s" .key)) }}
  {{- end }}
{{- end }}
{{- join "," $parts }}
{{- end }}

{{/*
Two replicas cannot share a node's port, and Helm 4 waits for every replica.
`helm template`, and so Argo CD, sees no nodes and always gets 2.
*/}}
{{- define "podcreds.webhookReplicas" -}}
{{- if ne (toString .Values.webhook.replicas) "auto" }}
  {{- int .Values.webhook.replicas }}
{{- else }}
  {{- $wanted := merge (dict "kubernetes.io/os" "linux") .Values.webhook.nodeSelector }}
  {{- $usable := 0 }}
  {{- range (lookup "v1" "Node" "" "").items }}
    {{- $labels := .metadata.labels | default dict }}
    {{- $fits := ne (get $labels "eks.amazonaws.com/compute-type") "fargate" }}
    {{- range $key, $value := $wanted }}
      {{- $fits = and $fits (eq (get $labels $key) $value) }}
    {{- end }}
    {{- if $fits }}{{ $usable = add1 $usable }}{{ end }}
  {{- end }}
  {{- eq (int $usable) 1 | ternary 1 2 }}
{{- end }}
{{- end }}
