{{- /* Rules between values, which the schema cannot word well. All problems are reported together. */ -}}
{{- $problems := list }}
{{- $eks := include "podcreds.clusterName" . }}
{{- $agent := .Values.agent }}
{{- $webhook := .Values.webhook }}

{{- if and $eks (ne .Values.tokenAudience "pods.eks.amazonaws.com") }}
{{- $problems = append $problems "tokenAudience must be pods.eks.amazonaws.com when clusterName is set: EKS Auth accepts no other" }}
{{- end }}
{{- if and (not $agent.enabled) (not $eks) }}
{{- $problems = append $problems "agent.enabled=false needs clusterName: outside EKS no other agent serves credentials" }}
{{- end }}
{{- if and (not $agent.enabled) (ne (int $agent.port) 80) }}
{{- $problems = append $problems "agent.port must be 80 when agent.enabled=false: AWS's agent listens there" }}
{{- end }}
{{- if and $agent.hybrid.enabled (not (and $agent.enabled $eks)) }}
{{- $problems = append $problems "agent.hybrid.enabled needs clusterName and agent.enabled" }}
{{- end }}
{{- if and $webhook.certManager.issuerRef (not $webhook.certManager.enabled) }}
{{- $problems = append $problems "webhook.certManager.issuerRef needs webhook.certManager.enabled" }}
{{- end }}

{{- $owners := dict }}
{{- range $name, $port := dict "agent.port" $agent.port "agent.probePort" $agent.probePort "agent.metricsPort" $agent.metricsPort "webhook.port" $webhook.port "webhook.metricsPort" $webhook.metricsPort }}
{{- $key := int $port | toString }}
{{- with get $owners $key }}
{{- $problems = append $problems (printf "%s and %s are both %s: they share the node's network" . $name $key) }}
{{- end }}
{{- $_ := set $owners $key $name }}
{{- end }}

{{- with $problems }}
{{- join "\n- " . | printf "\n- %s" | fail }}
{{- end }}
