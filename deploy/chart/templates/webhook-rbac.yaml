{{- include "podcreds.prepare" . }}
{{- $webhook := .Values.webhook }}
{{ include "podcreds.serviceAccount" (list . "webhook") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podcreds.metadata" (list . "webhook") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [namespaces, pods, serviceaccounts]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # To give the start gate the least resources that a namespace allows.
  - apiGroups: [""]
    resources: [limitranges]
    verbs: [list]
  # To remove the start-up taint, and to keep the start gate off Windows.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [list, watch, patch]
  - apiGroups: [podcreds.io]
    resources: [associations, clusterassociations, mirroredassociations]
    verbs: [get, list, watch]
  - apiGroups: [podcreds.io]
    resources: [associations/status, clusterassociations/status]
    verbs: [patch]
  {{- if include "podcreds.clusterName" . }}
  - apiGroups: [podcreds.io]
    resources: [mirroredassociations]
    verbs: [create, patch, delete]
  - apiGroups: [eks.services.k8s.aws, eks.aws.upbound.io, eks.aws.m.upbound.io]
    resources: [podidentityassociations]
    verbs: [list, watch]
  {{- end }}
  {{- if $webhook.repair.enabled }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  # To leave a Job its last try.
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  {{- end }}
  {{- if not $webhook.certManager.enabled }}
  # To keep the CA bundle.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [podcreds]
    verbs: [get, list, watch, patch]
  {{- end }}
---
{{ include "podcreds.binding" (list . "webhook" "ClusterRole") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "webhook") | nindent 2 }}
rules:
  # RBAC cannot limit a create to one name.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podcreds-webhook, podcreds-webhook-repairs]
    verbs: [get, update]
  {{- if not $webhook.certManager.enabled }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [podcreds-webhook-tls]
    verbs: [get, list, watch, update]
  {{- end }}
  {{- if $webhook.configMap.enabled }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [pod-identity-webhook]
    verbs: [list, watch]
  {{- end }}
---
{{ include "podcreds.binding" (list . "webhook" "Role") }}
