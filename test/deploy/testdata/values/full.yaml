# Every value is set, cleanly, and to something other than its default where the rest allows.
clusterName: prod
region: eu-west-1
image:
  registry: registry.example:5000
  repository: team/podcreds
  tag: v1.10
  digest: sha256:aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa
  pullPolicy: Always
  pullSecrets: [first]
imagePullSecrets: [second]
global:
  imageRegistry: mirror.example/ecr
  imagePullSecrets: [third]
namespaceOverride: kube-system
commonLabels: {cost-center: "4711", app.kubernetes.io/name: mine}
commonAnnotations: {example.com/owner: "{{ platform }}: #1\n"}
apiServer: https://api.example
ipFamily: ipv6
tokenAudience: pods.eks.amazonaws.com
lateBinding: all
logLevel: warn
proxy:
  url: http://proxy.example:3128
  noProxy: [.internal, 10.0.0.0/8]
extraCACertificates: |
  -----BEGIN CERTIFICATE-----
  AAAA
  -----END CERTIFICATE-----
agent:
  ownNodePodsOnly: false
  enabled: true
  port: 2780
  probePort: 3713
  metricsPort: 3715
  maxSurge: 3
  resources:
    requests: {cpu: "0.5", memory: 64Mi}
    limits: {cpu: "1", memory: "268435456"}
  priorityClassName: high
  nodeSelector: {example.com/podcreds: "true"}
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions: [{key: generation, operator: Gt, values: ["5"]}]
          - matchExpressions: [{key: spot, operator: In, values: ["true"]}]
  tolerations:
    - {key: gpu, operator: Equal, value: "true", effect: NoExecute, tolerationSeconds: 300}
  podLabels: {sidecar.istio.io/inject: "false"}
  podAnnotations: {prometheus.io/port: "3715"}
  serviceAccount:
    annotations: {example.com/audited: "true"}
  extraArgs: [--hold=5s]
  extraEnv:
    - {name: GOMAXPROCS, value: "2"}
    - {name: NO_PROXY, value: "$(NO_PROXY),.corp"}
  extraVolumes: [{name: scratch, emptyDir: {}}]
  extraVolumeMounts: [{name: scratch, mountPath: /scratch, readOnly: true}]
  hybrid:
    enabled: true
    credentialsDirectory: /var/eks-hybrid/.aws
    seLinuxType: spc_t
webhook:
  replicas: 3
  port: 10250
  metricsPort: 3716
  failurePolicy: Fail
  exemptNamespaces: [kube-system, karpenter]
  namespaceSelector:
    matchLabels: {podcreds: "true"}
    matchExpressions:
      - {key: tier, operator: NotIn, values: ["0", test]}
      - {key: frozen, operator: DoesNotExist}
      - {key: team, operator: Exists}
  timeoutSeconds: 10
  repair:
    enabled: false
    accounts: [kube-system/aws-node, apps/api]
  expectedNamespaces: [ack-system]
  configMap:
    enabled: true
  certManager:
    enabled: false
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
  priorityClassName: high
  nodeSelector: {role: system}
  affinity:
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 50
          podAffinityTerm:
            topologyKey: kubernetes.io/hostname
            labelSelector: {matchLabels: {ingress: "true"}}
  tolerations: [{key: system, operator: Exists}]
  topologySpreadConstraints:
    - {topologyKey: example.com/rack, maxSkew: 2, whenUnsatisfiable: DoNotSchedule}
  podLabels: {tier: "1"}
  podAnnotations: {karpenter.sh/do-not-disrupt: "true"}
  serviceAccount:
    annotations: {example.com/team: platform}
  extraArgs: [--token-expiration=3600]
  extraEnv:
    - {name: AWS_EC2_METADATA_DISABLED, value: "false"}
    - {name: AWS_REGION, valueFrom: {configMapKeyRef: {name: cluster, key: region}}}
  extraVolumes: [{name: identities, configMap: {name: identities}}]
  extraVolumeMounts: [{name: identities, mountPath: /identities}]
monitoring:
  labels: {release: prometheus}
  podMonitor:
    enabled: true
    interval: 1m30s
  alerts:
    enabled: true
  dashboard:
    enabled: true
