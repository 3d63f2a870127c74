{{/* Takes the top node of podcreds.prepare, once each value is clean. These are the rules between values. */}}
{{- define "podcreds.checkTogether" -}}
{{- $problems := list }}
{{- $values := .value }}
{{- $eks := $values.clusterName }}
{{- $agent := $values.agent }}
{{- $webhook := $values.webhook }}

{{- if eq (toString $values.enabled) "false" }}
  {{- $problems = append $problems "enabled is false, which takes effect only through a parent chart: add `condition: podcreds.enabled` to its dependency" }}
{{- end }}
{{- if and $eks (ne $values.tokenAudience "pods.eks.amazonaws.com") }}
  {{- $problems = append $problems "tokenAudience must be pods.eks.amazonaws.com when clusterName is set: EKS Auth accepts no other" }}
{{- end }}
{{- if and (not $agent.enabled) (not $eks) }}
  {{- $problems = append $problems "agent.enabled=false needs clusterName: outside EKS no other agent serves credentials" }}
{{- end }}
{{- if and (not $agent.enabled) (ne $agent.port 80) }}
  {{- $problems = append $problems "agent.port must be 80 when agent.enabled=false: AWS's agent listens there" }}
{{- end }}
{{- if and $agent.hybrid.enabled (not (and $agent.enabled $eks)) }}
  {{- $problems = append $problems "agent.hybrid.enabled needs clusterName and agent.enabled" }}
{{- end }}
{{- if and $webhook.certManager.issuerRef (not $webhook.certManager.enabled) }}
  {{- $problems = append $problems "webhook.certManager.issuerRef needs webhook.certManager.enabled" }}
{{- end }}
{{- $pinned := regexFind "sha256:.*" $values.image.tag }}
{{- if and $pinned $values.image.digest (not (hasSuffix $pinned $values.image.digest)) }}
  {{- $problems = append $problems "image.tag and image.digest hold different digests: keep one" }}
{{- end }}
{{- if contains "PRIVATE KEY" $values.extraCACertificates }}
  {{- $problems = append $problems "extraCACertificates holds a private key: give only certificates" }}
{{- end }}
{{- range $i, $each := $webhook.namespaceSelector.matchExpressions }}
  {{- if eq (hasSuffix "In" (toString $each.operator)) (empty $each.values) }}
    {{- $problems = append $problems (printf "webhook.namespaceSelector.matchExpressions[%d].values is needed with In and NotIn, and only with them" $i) }}
  {{- end }}
{{- end }}

{{- $owners := dict }}
{{- range $name, $port := dict "agent.port" $agent.port "agent.probePort" $agent.probePort "agent.metricsPort" $agent.metricsPort "webhook.port" $webhook.port "webhook.metricsPort" $webhook.metricsPort }}
  {{- with get $owners (toString $port) }}
    {{- $problems = append $problems (printf "%s and %s are both %d: they share the node's network" . $name $port) }}
  {{- end }}
  {{- $_ := set $owners (toString $port) $name }}
{{- end }}

{{- range $name, $program := dict "agent" $agent "webhook" $webhook }}
  {{- range $resource, $request := $program.resources.requests }}
    {{- $limit := dig "limits" $resource $request $program.resources }}
    {{- if gt (include "podcreds.amount" $request | float64) (include "podcreds.amount" $limit | float64) }}
      {{- $problems = append $problems (printf "%s.resources.requests.%s is %s, so raise %s.resources.limits.%s from %s" $name $resource $request $name $resource $limit) }}
    {{- end }}
  {{- end }}
  {{- range $i, $each := $program.extraEnv }}
    {{- if and $each.value $each.valueFrom }}
      {{- $problems = append $problems (printf "%s.extraEnv[%d] has both value and valueFrom: keep one" $name $i) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- $_ := set .run "problems" $problems }}
{{- end }}

{{/* Takes a quantity, and gives it as a plain number. */}}
{{- define "podcreds.amount" -}}
{{- $unit := regexFind "[A-Za-z]*$" . }}
{{- $factors := dict "" 1 "m" 1e-3 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- mulf (trimSuffix $unit .) (get $factors $unit) }}
{{- end }}
