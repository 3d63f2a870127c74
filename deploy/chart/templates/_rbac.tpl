{{/* Takes (list $ component). */}}
{{- define "podcreds.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "podcreds.namespacedMetadata" (append . (get (first .).Values (last .)).serviceAccount) | nindent 2 }}
{{- end }}

{{/* Takes (list $ component kind): binds the component's account to its Role or ClusterRole. */}}
{{- define "podcreds.binding" -}}
{{- $component := initial . -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ last . }}Binding
metadata:
  {{- include (eq (last .) "Role" | ternary "podcreds.namespacedMetadata" "podcreds.metadata") $component | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ last . }}
  name: podcreds-{{ last $component }}
subjects:
  - kind: ServiceAccount
    name: podcreds-{{ last $component }}
    namespace: {{ include "podcreds.namespace" (first .) | quote }}
{{- end }}
