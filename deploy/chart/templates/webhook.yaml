{{- include "podcreds.prepare" . }}
{{- $webhook := .Values.webhook }}
{{- $selector := include "podcreds.selector" "webhook" | fromYaml }}
{{- /* It never acts as the node. */}}
{{- $env := dict "AWS_EC2_METADATA_DISABLED" "true" }}
{{- $volumes := list }}
{{- if .Values.clusterName }}
  {{- /* Wired here, since no webhook runs before this one. */}}
  {{- $mount := dict "name" "eks-pod-identity-token" "mountPath" "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount" "readOnly" true }}
  {{- $token := dict "audience" .Values.tokenAudience "expirationSeconds" 86400 "path" $mount.name }}
  {{- $volumes = append $volumes (dict "mount" $mount "source" (dict "projected" (dict "sources" (list (dict "serviceAccountToken" $token))))) }}
  {{- $_ := set $env "AWS_CONTAINER_CREDENTIALS_FULL_URI" (include "podcreds.credentialsURL" .) }}
  {{- $_ := set $env "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE" (printf "%s/%s" $mount.mountPath $token.path) }}
{{- end }}
{{- if $webhook.certManager.enabled }}
  {{- $mount := dict "name" "tls" "mountPath" "/etc/podcreds/tls" "readOnly" true }}
  {{- $volumes = append $volumes (dict "mount" $mount "source" (dict "secret" (dict "secretName" "podcreds-webhook-cert"))) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "webhook") | nindent 2 }}
spec:
  replicas: {{ include "podcreds.webhookReplicas" . }}
  selector:
    matchLabels:
      {{- include "podcreds.selector" "webhook" | nindent 6 }}
  # API servers learn of a new replica before the last old one goes.
  minReadySeconds: 3
  strategy:
    type: RollingUpdate
    rollingUpdate:
      # A surge pod would wait for ever on a cluster with no node whose port is free.
      maxSurge: 0
      maxUnavailable: 1
  template:
    metadata:
      {{- include "podcreds.podMetadata" (list . "webhook" dict) | nindent 6 }}
    spec:
      {{- include "podcreds.podSpec" (list . "webhook") | nindent 6 }}
      {{- $notFargate := dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate") }}
      {{- $notHybrid := dict "matchExpressions" (list (merge (dict "values" (list "hybrid")) $notFargate)) }}
      {{- include "podcreds.affinity" (list $webhook.affinity $notFargate (list (dict "weight" 100 "preference" $notHybrid))) | nindent 6 }}
      topologySpreadConstraints:
        {{- $zones := dict "topologyKey" "topology.kubernetes.io/zone" "maxSkew" 1 "whenUnsatisfiable" "ScheduleAnyway" }}
        {{- range $webhook.topologySpreadConstraints | default (list $zones) }}
        - {{ set (omit .) "labelSelector" (.labelSelector | default (dict "matchLabels" $selector)) | toJson }}
        {{- end }}
      {{- include "podcreds.tolerations" $webhook.tolerations | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: webhook
          {{- include "podcreds.containerImage" . | nindent 10 }}
          command: [/podcreds-webhook]
          args:
            {{- include "podcreds.args" . | nindent 12 }}
            - --port={{ $webhook.port }}
            - --metrics-port={{ $webhook.metricsPort }}
            - --late-binding={{ .Values.lateBinding }}
            - --agent-image-from=webhook
            - --aws-default-region={{ include "podcreds.region" . }}
            - --sts-regional-endpoint=true
            - {{ printf "--container-credentials-full-uri=%s" (include "podcreds.credentialsURL" .) | quote }}
            - {{ printf "--container-credentials-audience=%s" .Values.tokenAudience | quote }}
            - --repair={{ $webhook.repair.enabled }}
            - --repair-accounts={{ join "," $webhook.repair.accounts }}
            {{- if le $webhook.timeoutSeconds 3 }}
            # Look-ups must end while the API server still waits.
            - --lookup-timeout={{ sub $webhook.timeoutSeconds 1 }}s
            {{- end }}
            {{- with include "podcreds.selectorText" $webhook.namespaceSelector }}
            - {{ printf "--namespace-selector=%s" . | quote }}
            {{- end }}
            {{- with $webhook.expectedNamespaces }}
            - --expected-namespaces={{ join "," . }}
            {{- end }}
            {{- if $webhook.configMap.enabled }}
            - --watch-config-map=true
            {{- end }}
            {{- if $webhook.certManager.enabled }}
            - --in-cluster=false
            - --tls-cert=/etc/podcreds/tls/tls.crt
            - --tls-key=/etc/podcreds/tls/tls.key
            {{- else }}
            - --service-name=podcreds-webhook
            - --tls-secret=podcreds-webhook-tls
            - --webhook-config=podcreds
            {{- end }}
            {{- with $webhook.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "podcreds.env" (list . "webhook" $env) | nindent 10 }}
          # Declared, so that the scheduler puts each replica on its own node.
          ports:
            - {name: https, containerPort: {{ $webhook.port }}, hostPort: {{ $webhook.port }}, protocol: TCP}
            - {name: metrics, containerPort: {{ $webhook.metricsPort }}, hostPort: {{ $webhook.metricsPort }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            initialDelaySeconds: 30
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            {{- toYaml $webhook.resources | nindent 12 }}
          {{- include "podcreds.securityContext" list | nindent 10 }}
      {{- include "podcreds.volumes" (list . "webhook" $volumes) | trimPrefix "\n" | nindent 6 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "webhook") | nindent 2 }}
spec:
  selector:
    {{- include "podcreds.selector" "webhook" | nindent 4 }}
  ports:
    - {name: https, port: 443, targetPort: https, protocol: TCP}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "podcreds.namespacedMetadata" (list . "webhook") | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "podcreds.selector" "webhook" | nindent 6 }}
