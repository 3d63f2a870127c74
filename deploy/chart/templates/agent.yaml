{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- range $nodes := $agent.hybrid.enabled | ternary (list "standard" "hybrid") (list "standard") }}
{{- $hybrid := eq $nodes "hybrid" }}
{{- $metadata := include "podcreds.podMetadata" (list $ "agent") | fromYaml }}
{{- $_ := set $metadata.labels "podcreds.io/nodes" $nodes }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: podcreds-agent{{ if $hybrid }}-hybrid{{ end }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "podcreds.labels" (list $ "agent") | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "podcreds.selector" "agent" | nindent 6 }}
      podcreds.io/nodes: {{ $nodes }}
  # The new agent shares the port with the old one, which stops only once the new one is Ready.
  minReadySeconds: 2
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ $agent.maxSurge }}
      maxUnavailable: 0
  template:
    metadata:
      {{- toYaml $metadata | nindent 6 }}
    spec:
      {{- include "podcreds.podSpec" (list $ "agent") | nindent 6 }}
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: eks.amazonaws.com/compute-type
                    {{- if $hybrid }}
                    operator: In
                    values: [hybrid]
                    {{- else }}
                    operator: NotIn
                    values: [auto, fargate, hybrid]
                    {{- end }}
      {{- with $agent.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        # Only sockets of one uid can share a port, so this must stay 0 in every release.
        runAsUser: 0
        runAsGroup: 0
        seccompProfile:
          type: RuntimeDefault
        {{- if and $hybrid $agent.hybrid.seLinuxType }}
        seLinuxOptions:
          type: {{ quote $agent.hybrid.seLinuxType }}
        {{- end }}
      containers:
        # It declares no ports: on the host network they would be reserved, which
        # would keep out both its own replacement and an ingress controller.
        - name: agent
          {{- include "podcreds.containerImage" $ | nindent 10 }}
          command: [/podcreds-agent, server]
          args:
            {{- include "podcreds.args" $ | nindent 12 }}
            - --initialize=true
            - --port={{ int $agent.port }}
            - --probe-port={{ int $agent.probePort }}
            - --metrics-port={{ int $agent.metricsPort }}
            - {{ printf "--token-audience=%s" $.Values.tokenAudience | quote }}
            {{- if $hybrid }}
            - --rotate-credentials=true
            {{- end }}
            {{- with $agent.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          env:
            {{- include "podcreds.env" $ | nindent 12 }}
            - name: PODCREDS_STATE_DIR
              value: /run/podcreds
            {{- if $hybrid }}
            - name: AWS_SHARED_CREDENTIALS_FILE
              value: /eks-hybrid/.aws/credentials
            - name: AWS_EC2_METADATA_DISABLED
              value: "true"
            {{- end }}
            {{- with $agent.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          # Over HTTP the old agent would answer for a broken new one. These reach
          # a socket in the pod's own volume.
          # Each probe starts a process, so only the first ones are frequent: the
          # kubelet asks about readiness as soon as this one has passed.
          startupProbe:
            exec:
              command: [/podcreds-agent, probe, --live]
            periodSeconds: 1
            timeoutSeconds: 10
            failureThreshold: 120
          readinessProbe:
            exec:
              command: [/podcreds-agent, probe]
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 2
          livenessProbe:
            exec:
              command: [/podcreds-agent, probe, --live]
            periodSeconds: 30
            timeoutSeconds: 10
            failureThreshold: 4
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          # It drops NET_ADMIN once the node has the addresses, before it reads any request.
          {{- include "podcreds.securityContext" (list "NET_ADMIN" "NET_BIND_SERVICE") | nindent 10 }}
          volumeMounts:
            - name: state
              mountPath: /run/podcreds
            {{- if $hybrid }}
            - name: node-credentials
              mountPath: /eks-hybrid/.aws
              readOnly: true
            {{- end }}
            {{- with $agent.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: state
          emptyDir:
            medium: Memory
            sizeLimit: 32Mi
        {{- if $hybrid }}
        # The directory, because the file in it appears late and is replaced.
        - name: node-credentials
          hostPath:
            path: {{ quote $agent.hybrid.credentialsDirectory }}
            type: Directory
        {{- end }}
        {{- with $agent.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
{{- end }}
