{{- include "podcreds.prepare" . }}
# All that the CLI reads, but for its port-forward to an agent. The chart binds it to nobody.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podcreds.metadata" (list . "reader") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [pods, events, nodes, namespaces, serviceaccounts]
    verbs: [get, list]
  - apiGroups: [podcreds.io]
    resources: [associations, clusterassociations, mirroredassociations]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [deployments, statefulsets, daemonsets, replicasets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list]
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list]
  - apiGroups: [cilium.io]
    resources: [ciliumnetworkpolicies, ciliumclusterwidenetworkpolicies]
    verbs: [list]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [podcreds]
    verbs: [get]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [podcreds-webhook]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [pod-identity-webhook]
    verbs: [get]
  - nonResourceURLs: [/.well-known/openid-configuration]
    verbs: [get]
---
# Lets the roles view, edit and admin read Associations, and not write them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "podcreds.metadata" (list . "view" (dict "labels" (dict "rbac.authorization.k8s.io/aggregate-to-view" "true"))) | nindent 2 }}
rules:
  - apiGroups: [podcreds.io]
    resources: [associations]
    verbs: [get, list, watch]
