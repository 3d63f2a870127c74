{{/* What the pods of the agent and the webhook share. Unless it says otherwise, each takes (list $ component). */}}

{{/*
Takes (list $ component labels). The skip label keeps every credentials webhook, ours included,
out of our pods' way. The annotation keeps a Fargate profile from taking them.
*/}}
{{- define "podcreds.podMetadata" -}}
{{- $values := get (first .).Values (index . 1) }}
{{- $labels := merge (dict "eks.amazonaws.com/skip-pod-identity-webhook" "true") (last .) $values.podLabels }}
{{- $annotations := merge (dict "eks.amazonaws.com/compute-type" "ec2") $values.podAnnotations }}
{{- with (first .).Values.extraCACertificates }}
  {{- /* The programs read their roots once. */}}
  {{- $_ := set $annotations "checksum/ca-certificates" (sha256sum .) }}
{{- end }}
{{- $metadata := include "podcreds.metadata" (append (initial .) (dict "labels" $labels "annotations" $annotations)) | fromYaml }}
{{- omit $metadata "name" | toYaml }}
{{- end }}

{{/* What lets a pod start before the CNI and cluster DNS. */}}
{{- define "podcreds.podSpec" -}}
{{- $all := (first .).Values -}}
{{- $values := get $all (last .) -}}
serviceAccountName: podcreds-{{ last . }}
hostNetwork: true
dnsPolicy: Default
enableServiceLinks: false
{{- with $values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
nodeSelector:
  {{- merge (dict "kubernetes.io/os" "linux") $values.nodeSelector | toYaml | nindent 2 }}
{{- with concat $all.global.imagePullSecrets $all.imagePullSecrets $all.image.pullSecrets | uniq }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}

{{/*
Takes (list affinity requirement preferences). A node needs to match only one term,
so the chart's requirement joins each of the user's.
*/}}
{{- define "podcreds.affinity" -}}
{{- $affinity := deepCopy (first .) }}
{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- $terms := dig "requiredDuringSchedulingIgnoredDuringExecution" "nodeSelectorTerms" list $nodes | default (list dict) }}
{{- range $terms }}{{ $_ := set . "matchExpressions" (append (.matchExpressions | default list) (index $ 1)) }}{{ end }}
{{- $_ := set $nodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- with concat (last .) ($nodes.preferredDuringSchedulingIgnoredDuringExecution | default list) }}
  {{- $_ := set $nodes "preferredDuringSchedulingIgnoredDuringExecution" . }}
{{- end -}}
affinity:
  {{- set $affinity "nodeAffinity" $nodes | toYaml | nindent 2 }}
{{- end }}

{{/*
Takes the user's tolerations, and adds the taints of a node that is still starting, some of
which go only once podcreds runs. A cordon or a dead node still moves the pod.
*/}}
{{- define "podcreds.tolerations" -}}
tolerations:
  {{- if not (has (dict "operator" "Exists") .) }}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: podcreds.io/agent-not-ready, operator: Exists}
  - {key: startup-taint.cluster-autoscaler.kubernetes.io/podcreds-agent-not-ready, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
  {{- end }}
  {{- with compact . }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes $. */}}
{{- define "podcreds.containerImage" -}}
image: {{ include "podcreds.image" . | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes the list of capabilities to keep. */}}
{{- define "podcreds.securityContext" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
    {{- with . }}
    add: {{ toJson . }}
    {{- end }}
{{- end }}

{{/* Takes $. */}}
{{- define "podcreds.args" -}}
- --verbosity={{ .Values.logLevel }}
{{- with .Values.clusterName }}
- --cluster-name={{ . }}
{{- end }}
{{- with .Values.apiServer }}
- {{ printf "--kube-api=%s" . | quote }}
{{- end }}
{{- end }}

{{/*
Takes (list $ component variables), with a dict of the component's own. Server-side apply
refuses a name that comes twice, so the user's entry replaces an earlier one, and may
extend it as $(NAME).
*/}}
{{- define "podcreds.env" -}}
{{- $root := first . }}
{{- $plain := merge (dict "AWS_REGION" (include "podcreds.region" $root)) (last .) }}
{{- with $root.Values.proxy.url }}
  {{- $direct := list "localhost" "169.254.0.0/16" "fd00:ec2::/32" "$(KUBERNETES_SERVICE_HOST)" }}
  {{- $_ := merge $plain (dict "HTTPS_PROXY" . "NO_PROXY" (concat $direct $root.Values.proxy.noProxy | join ",")) }}
{{- end }}
{{- if $root.Values.extraCACertificates }}{{ $_ := set $plain "SSL_CERT_DIR" "/etc/podcreds/ca:/etc/ssl/certs" }}{{ end }}
{{- $env := list }}
{{- range $name, $path := dict "NODE_NAME" "spec.nodeName" "POD_NAME" "metadata.name" "POD_NAMESPACE" "metadata.namespace" }}
  {{- $env = append $env (dict "name" $name "valueFrom" (dict "fieldRef" (dict "apiVersion" "v1" "fieldPath" $path))) }}
{{- end }}
{{- range $name, $value := $plain }}{{ $env = append $env (dict "name" $name "value" $value) }}{{ end }}
{{- range $entry := (get $root.Values (index . 1)).extraEnv | deepCopy | compact }}
  {{- range $env }}
    {{- if eq .name $entry.name }}
      {{- $env = without $env . }}
      {{- if and .value $entry.value }}{{ $_ := set $entry "value" (replace (printf "$(%s)" .name) .value $entry.value) }}{{ end }}
    {{- end }}
  {{- end }}
  {{- $env = append $env $entry }}
{{- end -}}
env:
  {{- toYaml $env | nindent 2 }}
{{- end }}

{{/*
Takes (list $ component own), where own lists (dict "mount" "source") for each of the
component's volumes. Gives the container's volumeMounts and the pod's volumes.
*/}}
{{- define "podcreds.volumes" -}}
{{- $component := index . 1 }}
{{- $values := get (first .).Values $component }}
{{- $own := last . }}
{{- if (first .).Values.extraCACertificates }}
  {{- $mount := dict "name" "podcreds-ca-certificates" "mountPath" "/etc/podcreds/ca" "readOnly" true }}
  {{- $own = append $own (dict "mount" $mount "source" (dict "configMap" (dict "name" "podcreds-ca-certificates"))) }}
{{- end }}
{{- $volumes := list }}
{{- $mounts := list }}
{{- range $own }}
  {{- $volumes = append $volumes (merge (pick .mount "name") .source) }}
  {{- $mounts = append $mounts .mount }}
{{- end }}
{{- $volumes = concat $volumes (compact $values.extraVolumes) }}
{{- $mounts = concat $mounts (compact $values.extraVolumeMounts) }}
{{- $seen := dict }}
{{- range $volumes }}
  {{- if hasKey $seen .name }}{{ fail (printf "%s.extraVolumes needs another name than %s, which the pod has already" $component .name) }}{{ end }}
  {{- $_ := set $seen .name true }}
{{- end }}
{{- $paths := dict }}
{{- range $mounts }}
  {{- $path := toString .mountPath | clean }}
  {{- if not (hasKey $seen .name) }}{{ fail (printf "%s.extraVolumeMounts names the volume %s, which %s.extraVolumes lacks" $component .name $component) }}{{ end }}
  {{- if hasKey $paths $path }}{{ fail (printf "%s.extraVolumeMounts needs another mountPath than %s, which the pod has already" $component $path) }}{{ end }}
  {{- $_ := set $paths $path true }}
{{- end }}
{{- with $mounts }}
    volumeMounts:
      {{- toYaml . | nindent 6 }}
{{- end }}
{{- with $volumes }}
volumes:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
