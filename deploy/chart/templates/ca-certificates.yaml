{{- include "podcreds.prepare" . }}
{{- with .Values.extraCACertificates }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "podcreds.namespacedMetadata" (list $ "ca-certificates") | nindent 2 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
