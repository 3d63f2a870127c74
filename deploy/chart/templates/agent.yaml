{{- include "podcreds.prepare" . }}
{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- range $nodes := $agent.hybrid.enabled | ternary (list "standard" "hybrid") (list "standard") }}
{{- $hybrid := eq $nodes "hybrid" }}
{{- $kind := dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "auto" "fargate" "hybrid") }}
{{- $env := dict "PODCREDS_STATE_DIR" "/run/podcreds" }}
{{- $volumes := list (dict "mount" (dict "name" "state" "mountPath" "/run/podcreds") "source" (dict "emptyDir" (dict "medium" "Memory" "sizeLimit" "32Mi"))) }}
{{- if $hybrid }}
  {{- $kind = merge (dict "operator" "In" "values" (list "hybrid")) $kind }}
  {{- $_ := merge $env (dict "AWS_SHARED_CREDENTIALS_FILE" "/eks-hybrid/.aws/credentials" "AWS_EC2_METADATA_DISABLED" "true") }}
  {{- /* The directory, because the file in it appears late and is replaced. */}}
  {{- $source := dict "hostPath" (dict "path" $agent.hybrid.credentialsDirectory "type" "Directory") }}
  {{- $volumes = append $volumes (dict "mount" (dict "name" "node-credentials" "mountPath" "/eks-hybrid/.aws" "readOnly" true) "source" $source) }}
{{- end }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "podcreds.namespacedMetadata" (list $ "agent" (dict "name" ($hybrid | ternary "podcreds-agent-hybrid" ""))) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "podcreds.selector" "agent" | nindent 6 }}
      podcreds.io/nodes: {{ $nodes }}
  # The new agent shares the port with the old one, which stops only once the new one is Ready.
  # With minReadySeconds, the DaemonSet controller can forget an old pod when two new ones
  # turn Ready close together, and the rollout then hangs.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ $agent.maxSurge }}
      maxUnavailable: 0
  template:
    metadata:
      {{- include "podcreds.podMetadata" (list $ "agent" (dict "podcreds.io/nodes" $nodes)) | nindent 6 }}
    spec:
      {{- include "podcreds.podSpec" (list $ "agent") | nindent 6 }}
      {{- include "podcreds.affinity" (list $agent.affinity $kind list) | nindent 6 }}
      {{- include "podcreds.tolerations" $agent.tolerations | nindent 6 }}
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
            - --port={{ $agent.port }}
            - --probe-port={{ $agent.probePort }}
            - --metrics-port={{ $agent.metricsPort }}
            - {{ printf "--token-audience=%s" $.Values.tokenAudience | quote }}
            {{- if $hybrid }}
            - --rotate-credentials=true
            {{- end }}
            {{- with $agent.extraArgs }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          {{- include "podcreds.env" (list $ "agent" $env) | nindent 10 }}
          # In an upgrade the old agent would answer an HTTP probe for a broken new one. So the agent first
          # proves that it is ready on a socket in its own volume. It is never restarted for waiting.
          startupProbe:
            exec:
              command: [/podcreds-agent, probe, --wait=10s]
            periodSeconds: 1
            timeoutSeconds: 30
            failureThreshold: 1000000000
          # An exec probe costs more than all else that a resting agent does. The agent answers this one only
          # after it has reached itself where pods do: whatever captures that port could pass a probe sent there.
          readinessProbe:
            {{- if contains "--probe-port" (toJson $agent.extraArgs) }}
            exec:
              command: [/podcreds-agent, probe]
            {{- else }}
            httpGet:
              host: 127.0.0.1
              port: {{ $agent.probePort }}
              path: /readyz
            {{- end }}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 2
          livenessProbe:
            exec:
              command: [/podcreds-agent, probe, --live]
            periodSeconds: 300
            timeoutSeconds: 30
            failureThreshold: 2
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          # It drops NET_ADMIN once the node has the addresses, before it reads any request.
          {{- include "podcreds.securityContext" (list "NET_ADMIN" "NET_BIND_SERVICE") | nindent 10 }}
      {{- include "podcreds.volumes" (list $ "agent" $volumes) | trimPrefix "\n" | nindent 6 }}
{{- end }}
{{- end }}
