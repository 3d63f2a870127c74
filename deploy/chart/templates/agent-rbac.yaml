{{- include "podcreds.prepare" . }}
{{- if .Values.agent.enabled }}
{{ include "podcreds.serviceAccount" (list . "agent") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podcreds.metadata" (list . "agent") | nindent 2 }}
rules:
  {{- /* With no cluster to ask, Helm reports a version of its own choosing, and lists no kinds such as v1/Pod. */}}
  {{- if and .Values.agent.ownNodePodsOnly (.Capabilities.APIVersions.Has "v1/Pod") (semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version) }}
  # An agent reads pods as the node that it runs on, and the Node authorizer shows it no others.
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  - apiGroups: [""]
    resources: [pods]
    verbs: ["impersonate-on:associated-node:get", "impersonate-on:associated-node:list", "impersonate-on:associated-node:watch"]
  {{- else }}
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  {{- end }}
  - apiGroups: [podcreds.io]
    resources: [associations, clusterassociations, mirroredassociations]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - nonResourceURLs: [/.well-known/openid-configuration, /openid/v1/jwks]
    verbs: [get]
---
{{ include "podcreds.binding" (list . "agent" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "agent") | nindent 2 }}
rules:
  # The leader's Lease tells whether the mirror is current.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podcreds-webhook]
    verbs: [get]
---
{{ include "podcreds.binding" (list . "agent" "Role") }}
{{- end }}
