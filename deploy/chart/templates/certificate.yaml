{{- include "podcreds.prepare" . }}
{{- $certManager := .Values.webhook.certManager }}
{{- if not $certManager.enabled }}
# The webhook fills this. Shipping it spares the webhook the right to create Secrets.
apiVersion: v1
kind: Secret
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "webhook" (dict "name" "podcreds-webhook-tls")) | nindent 2 }}
type: Opaque
{{- else }}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "webhook") | nindent 2 }}
spec:
  secretName: podcreds-webhook-cert
  dnsNames:
    - podcreds-webhook.{{ include "podcreds.namespace" . }}.svc
  issuerRef:
    {{- $certManager.issuerRef | default (dict "name" "podcreds-ca") | toYaml | nindent 4 }}
{{- if not $certManager.issuerRef }}
---
# A CA of its own, so that renewing the serving certificate leaves the CA bundle valid.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: podcreds-ca
  secretName: podcreds-ca
  duration: 87600h0m0s
  privateKey:
    rotationPolicy: Never
  issuerRef:
    name: podcreds-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "ca") | nindent 2 }}
spec:
  ca:
    secretName: podcreds-ca
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
{{- end }}
{{- end }}
