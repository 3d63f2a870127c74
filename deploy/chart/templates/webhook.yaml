{{- $webhook := .Values.webhook }}
{{- $eks := include "podcreds.clusterName" . }}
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
      {{- include "podcreds.podMetadata" (list . "webhook") | nindent 6 }}
    spec:
      {{- include "podcreds.podSpec" (list . "webhook") | nindent 6 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: eks.amazonaws.com/compute-type
                    operator: NotIn
                    values: [fargate]
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              preference:
                matchExpressions:
                  - key: eks.amazonaws.com/compute-type
                    operator: NotIn
                    values: [hybrid]
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "podcreds.selector" "webhook" | nindent 14 }}
      # The taints of a node that is still starting. A cordon or a dead node still moves the pod.
      tolerations:
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.cilium.io/agent-not-ready, operator: Exists}
        - {key: podcreds.io/agent-not-ready, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        {{- with $webhook.tolerations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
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
            - --port={{ int $webhook.port }}
            - --metrics-port={{ int $webhook.metricsPort }}
            - --late-binding={{ .Values.lateBinding }}
            - {{ printf "--agent-image=%s" (include "podcreds.image" .) | quote }}
            - --aws-default-region={{ include "podcreds.region" . }}
            - --sts-regional-endpoint=true
            - {{ printf "--container-credentials-full-uri=%s" (include "podcreds.credentialsURL" .) | quote }}
            - {{ printf "--container-credentials-audience=%s" .Values.tokenAudience | quote }}
            - --repair={{ $webhook.repair.enabled }}
            - --repair-accounts={{ join "," $webhook.repair.accounts }}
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
          env:
            {{- include "podcreds.env" . | nindent 12 }}
            # It never acts as the node.
            - name: AWS_EC2_METADATA_DISABLED
              value: "true"
            {{- if $eks }}
            # Wired here, since no webhook runs before this one.
            - name: AWS_CONTAINER_CREDENTIALS_FULL_URI
              value: {{ include "podcreds.credentialsURL" . | quote }}
            - name: AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE
              value: /var/run/secrets/pods.eks.amazonaws.com/serviceaccount/eks-pod-identity-token
            {{- end }}
            {{- with $webhook.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # Declared, so that the scheduler puts each replica on its own node.
          ports:
            - {name: https, containerPort: {{ int $webhook.port }}, hostPort: {{ int $webhook.port }}, protocol: TCP}
            - {name: metrics, containerPort: {{ int $webhook.metricsPort }}, hostPort: {{ int $webhook.metricsPort }}, protocol: TCP}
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
          {{- $mounts := $webhook.extraVolumeMounts }}
          {{- $volumes := $webhook.extraVolumes }}
          {{- if $eks }}
          {{- $token := dict "audience" .Values.tokenAudience "expirationSeconds" 86400 "path" "eks-pod-identity-token" }}
          {{- $volumes = append $volumes (dict "name" "eks-pod-identity-token" "projected" (dict "sources" (list (dict "serviceAccountToken" $token)))) }}
          {{- $mounts = append $mounts (dict "name" "eks-pod-identity-token" "mountPath" "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount" "readOnly" true) }}
          {{- end }}
          {{- if $webhook.certManager.enabled }}
          {{- $volumes = append $volumes (dict "name" "tls" "secret" (dict "secretName" "podcreds-webhook-cert")) }}
          {{- $mounts = append $mounts (dict "name" "tls" "mountPath" "/etc/podcreds/tls" "readOnly" true) }}
          {{- end }}
          {{- with $mounts }}
          volumeMounts:
            {{- toYaml . | nindent 12 }}
          {{- end }}
      {{- with $volumes }}
      volumes:
        {{- toYaml . | nindent 8 }}
      {{- end }}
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
