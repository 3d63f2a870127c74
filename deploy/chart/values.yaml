# yaml-language-server: $schema=files/schema.json
# docs/values.md describes every value.

# The EKS cluster's name. Empty means that this is not EKS.
clusterName: ""
# The cluster's AWS region. Required.
region: ""

image:
  registry: ""
  # No public image exists. The default is the name that `make image` gives, which
  # only nodes that already hold it can run. `make push` fills your own registry.
  repository: localhost/podcreds
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []
imagePullSecrets: []

# A parent chart's settings reach podcreds here.
global:
  imageRegistry: ""
  imagePullSecrets: []

namespaceOverride: ""
commonLabels: {}
commonAnnotations: {}

# The API server's URL. Set it to start before kube-proxy does.
apiServer: ""
ipFamily: ipv4
tokenAudience: pods.eks.amazonaws.com
lateBinding: labelled
logLevel: info

proxy:
  url: ""
  noProxy: []
# PEM, trusted beside the public roots.
extraCACertificates: ""

agent:
  enabled: true
  port: 80
  # Not the AWS agent's 2703 and 2705, so that both can run during a migration.
  probePort: 2713
  metricsPort: 2715
  maxSurge: 10%
  # Takes effect on Kubernetes 1.36 and later.
  ownNodePodsOnly: true
  resources:
    requests:
      cpu: 5m
      memory: 32Mi
    limits:
      memory: 128Mi
  priorityClassName: system-node-critical
  nodeSelector: {}
  affinity: {}
  tolerations:
    - operator: Exists
  podLabels: {}
  podAnnotations: {}
  serviceAccount:
    annotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  hybrid:
    enabled: false
    credentialsDirectory: /eks-hybrid/.aws
    seLinuxType: ""

webhook:
  # "auto" is 2, or 1 when Helm sees exactly one node that can run the webhook.
  replicas: auto
  port: 9443
  metricsPort: 2716
  failurePolicy: Ignore
  exemptNamespaces: [kube-system]
  namespaceSelector: {}
  timeoutSeconds: 5
  repair:
    enabled: true
    accounts: [kube-system/aws-node]
  expectedNamespaces: []
  configMap:
    enabled: false
  certManager:
    enabled: false
    issuerRef: {}
  resources:
    requests:
      cpu: 20m
      memory: 64Mi
    limits:
      memory: 512Mi
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  affinity: {}
  tolerations: []
  topologySpreadConstraints: []
  podLabels: {}
  podAnnotations: {}
  serviceAccount:
    annotations: {}
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

monitoring:
  labels: {}
  podMonitor:
    enabled: false
    interval: 30s
  alerts:
    enabled: false
  dashboard:
    enabled: false
