{{/* Names are fixed: a cluster has one install, and the CLI finds it by them. */}}

{{- define "podcreds.clusterName" -}}
{{ trim .Values.clusterName }}
{{- end }}

{{- define "podcreds.region" -}}
{{ .Values.region | trim | lower | required "region is required: set it to the cluster's AWS region, such as eu-west-1" }}
{{- end }}

{{- define "podcreds.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{- define "podcreds.image" -}}
{{ .Values.image.repository }}:{{ include "podcreds.tag" . }}{{ with .Values.image.digest }}@{{ . }}{{ end }}
{{- end }}

{{/* The URL that wired pods get. */}}
{{- define "podcreds.credentialsURL" -}}
http://{{ eq .Values.ipFamily "ipv6" | ternary "[fd00:ec2::23]" "169.254.170.23" }}
{{- if ne (int .Values.agent.port) 80 }}:{{ int .Values.agent.port }}{{ end }}/v1/credentials
{{- end }}

{{/* Takes a component's name. Selectors are immutable, so these never change. */}}
{{- define "podcreds.selector" -}}
app.kubernetes.io/name: podcreds
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes (list $ component). */}}
{{- define "podcreds.labels" -}}
{{- $root := first . -}}
{{ include "podcreds.selector" (last .) }}
app.kubernetes.io/instance: {{ $root.Release.Name | quote }}
app.kubernetes.io/version: {{ include "podcreds.tag" $root | trunc 63 | trimAll "-._" | quote }}
{{- end }}

{{/* Takes (list $ component). The skip label keeps every credentials webhook, ours included, out of our pods' way. */}}
{{- define "podcreds.podMetadata" -}}
{{- $values := get (first .).Values (last .) -}}
{{- with $values.podAnnotations -}}
annotations:
  {{- toYaml . | nindent 2 }}
{{ end -}}
labels:
  {{- $own := set (include "podcreds.labels" . | fromYaml) "eks.amazonaws.com/skip-pod-identity-webhook" "true" }}
  {{- merge $own $values.podLabels | toYaml | nindent 2 }}
{{- end }}

{{/* Takes (list $ component). What lets a pod start before the CNI and cluster DNS. */}}
{{- define "podcreds.podSpec" -}}
{{- $root := first . -}}
{{- $values := get $root.Values (last .) -}}
serviceAccountName: podcreds-{{ last . }}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") $values.nodeSelector | toYaml | nindent 2 }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{- define "podcreds.containerImage" -}}
image: {{ include "podcreds.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes the list of capabilities to keep. */}}
{{- define "podcreds.securityContext" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    {{- with . }}
    add: {{ toJson . }}
    {{- end }}
{{- end }}

{{- define "podcreds.args" -}}
- --verbosity={{ .Values.logLevel }}
{{- with include "podcreds.clusterName" . }}
- --cluster-name={{ . }}
{{- end }}
{{- with trim .Values.apiServer }}
- {{ printf "--kube-api=%s" . | quote }}
{{- end }}
{{- end }}

{{- define "podcreds.env" -}}
- name: AWS_REGION
  value: {{ include "podcreds.region" . }}
{{- range $name, $path := dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" }}
- name: {{ $name }}
  valueFrom:
    fieldRef:
      apiVersion: v1
      fieldPath: {{ $path }}
{{- end }}
{{- with trim .Values.proxy.url }}
{{- $direct := list "localhost" "169.254.0.0/16" "fd00:ec2::/32" "$(KUBERNETES_SERVICE_HOST)" }}
- name: HTTPS_PROXY
  value: {{ quote . }}
- name: NO_PROXY
  value: {{ concat $direct $.Values.proxy.noProxy | join "," | quote }}
{{- end }}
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
