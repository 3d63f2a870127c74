{{- include "podcreds.prepare" . }}
{{- if .Values.agent.enabled }}
{{ include "podcreds.serviceAccount" (list . "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podcreds.metadata" (list . "agent") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [podcreds.io]
    resources: [associations, mirroredassociations]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks]
    verbs: [get]
---
{{ include "podcreds.binding" (list . "agent" "ClusterRole") }}
{{- end }}
