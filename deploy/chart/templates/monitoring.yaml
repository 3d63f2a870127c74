{{- include "podcreds.prepare" . }}
{{- $monitoring := .Values.monitoring }}
{{- if $monitoring.podMonitor.enabled }}
{{- range $component := .Values.agent.enabled | ternary (list "agent" "webhook") (list "webhook") }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "podcreds.namespacedMetadata" (list $ "monitoring" (dict "name" (printf "podcreds-%s" $component) "labels" $monitoring.labels)) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "podcreds.selector" $component | nindent 6 }}
  podMetricsEndpoints:
    - path: /metrics
      interval: {{ $monitoring.podMonitor.interval }}
      {{- if eq $component "webhook" }}
      port: metrics
      {{- end }}
      relabelings:
        {{- if eq $component "agent" }}
        # The agent declares no ports, so each container, injected ones too, is a target with no port.
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name]
          regex: agent
        {{- range $regex, $host := dict "([^:]+)" "${1}" "(.*:.*)" "[${1}]" }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_ip]
          regex: {{ quote $regex }}
          targetLabel: __address__
          replacement: "{{ $host }}:{{ $.Values.agent.metricsPort }}"
        {{- end }}
        {{- end }}
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_node_name]
          targetLabel: node
        - action: replace
          targetLabel: job
          replacement: podcreds-{{ $component }}
{{- end }}
{{- end }}
{{- if $monitoring.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "monitoring" (dict "name" "podcreds" "labels" $monitoring.labels)) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | trim | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- $labels := merge (dict) $monitoring.labels (dict "grafana_dashboard" "1") }}
  {{- include "podcreds.namespacedMetadata" (list . "monitoring" (dict "name" "podcreds-dashboard" "labels" $labels)) | nindent 2 }}
data:
  podcreds.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
