{{- /* Takes (list $ name failurePolicy operator). The operator compares a pod's namespace with the exempt ones. */ -}}
{{- define "podcreds.admissionEntry" -}}
{{- $root := first . -}}
- name: {{ index . 1 }}
  failurePolicy: {{ index . 2 }}
  {{- $selector := omit $root.Values.webhook.namespaceSelector }}
  {{- with $root.Values.webhook.exemptNamespaces }}
    {{- $exempt := dict "key" "kubernetes.io/metadata.name" "operator" (last $) "values" . }}
    {{- $_ := set $selector "matchExpressions" (append ($selector.matchExpressions | default list | compact) $exempt) }}
  {{- end }}
  {{- with $selector }}
  namespaceSelector:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  objectSelector:
    matchExpressions:
      - key: eks.amazonaws.com/skip-pod-identity-webhook
        operator: DoesNotExist
  {{- if eq (index . 2) "Fail" }}
  # The webhook leaves mirror pods alone anyway, and a condition has the API server convert every pod.
  matchConditions:
    - name: not-a-mirror-pod
      expression: "!has(object.metadata.annotations) || !('kubernetes.io/config.mirror' in object.metadata.annotations)"
  {{- end }}
  rules:
    - apiGroups: [""]
      apiVersions: [v1]
      resources: [pods]
      operations: [CREATE]
      scope: Namespaced
  reinvocationPolicy: IfNeeded
  {{- include "podcreds.admissionCall" $root | nindent 2 }}
{{- end -}}

{{- define "podcreds.admissionCall" -}}
admissionReviewVersions: [v1]
sideEffects: None
timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
# caBundle is left out, so that neither Helm nor Argo CD owns or resets it.
clientConfig:
  service:
    name: podcreds-webhook
    namespace: {{ include "podcreds.namespace" . | quote }}
    path: /mutate
    port: 443
{{- end }}

{{- include "podcreds.prepare" . }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  # Configurations run in name order, and this sorts after EKS's pod-identity-webhook.
  {{- $injected := dict "cert-manager.io/inject-ca-from" (printf "%s/podcreds-webhook" (include "podcreds.namespace" .)) }}
  {{- $annotations := .Values.webhook.certManager.enabled | ternary $injected dict }}
  {{- include "podcreds.metadata" (list . "webhook" (dict "name" "podcreds" "annotations" $annotations)) | nindent 2 }}
webhooks:
  {{- include "podcreds.admissionEntry" (list . "pods.podcreds.io" .Values.webhook.failurePolicy "NotIn") | nindent 2 }}
  {{- if .Values.webhook.exemptNamespaces }}
  # Exempt namespaces are wired like any other, but never blocked.
  {{- include "podcreds.admissionEntry" (list . "exempt.podcreds.io" "Ignore" "In") | nindent 2 }}
  {{- end }}
  # Debugging must work while the webhook is down, so this never fails closed.
  - name: debug.podcreds.io
    failurePolicy: Ignore
    {{- with .Values.webhook.namespaceSelector }}
    namespaceSelector:
      {{- toYaml . | nindent 6 }}
    {{- end }}
    objectSelector:
      matchExpressions:
        - key: eks.amazonaws.com/skip-pod-identity-webhook
          operator: DoesNotExist
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/ephemeralcontainers]
        operations: [UPDATE]
        scope: Namespaced
    {{- include "podcreds.admissionCall" . | nindent 4 }}
  {{- if .Values.webhook.repair.enabled }}
  # Repair's own evictions fail while the replacement would be missed too. No other eviction has the label.
  - name: repair.podcreds.io
    failurePolicy: Fail
    objectSelector:
      matchLabels:
        podcreds.io/repair: "true"
    rules:
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/eviction]
        operations: [CREATE]
        scope: Namespaced
    {{- include "podcreds.admissionCall" . | nindent 4 }}
  {{- end }}
