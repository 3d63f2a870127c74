# A service's pod with a sidecar, as large as such pods are in production.
apiVersion: v1
kind: Pod
metadata:
  name: orders
  labels:
    app.kubernetes.io/name: orders
    app.kubernetes.io/instance: orders-production
    app.kubernetes.io/version: 4.18.2
    app.kubernetes.io/managed-by: Helm
    helm.sh/chart: service-2.7.1
    pod-template-hash: 7c9d8b6f54
    team: checkout
  annotations:
    checksum/config: 9f2c1e7a5b3d4c6e8f0a1b2c3d4e5f60718293a4b5c6d7e8f9a0b1c2d3e4f506
    kubectl.kubernetes.io/restartedAt: "2026-11-04T09:12:44Z"
    prometheus.io/port: "9090"
    prometheus.io/scrape: "true"
spec:
  nodeName: node-1
  securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000, seccompProfile: {type: RuntimeDefault}}
  topologySpreadConstraints:
    - {maxSkew: 1, topologyKey: topology.kubernetes.io/zone, whenUnsatisfiable: ScheduleAnyway, labelSelector: {matchLabels: {app.kubernetes.io/name: orders}}}
  containers:
    - name: app
      image: registry.invalid/checkout/orders:4.18.2
      args: [serve, --config=/etc/orders/config.yaml]
      ports: [{name: http, containerPort: 8080}, {name: metrics, containerPort: 9090}]
      envFrom: [{configMapRef: {name: orders}}]
      env:
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: DATABASE_PASSWORD, valueFrom: {secretKeyRef: {name: orders, key: password}}}
        - {name: DATABASE_HOST, value: orders-primary.databases.svc.cluster.local}
        - {name: QUEUE_NAME, value: orders-production-events}
        - {name: OTEL_SERVICE_NAME, value: orders}
        - {name: OTEL_EXPORTER_OTLP_ENDPOINT, value: "http://localhost:4317"}
        - {name: LOG_LEVEL, value: info}
      resources: &resources {requests: {cpu: 250m, memory: 512Mi}, limits: {memory: 1Gi}}
      readinessProbe: &probe {httpGet: {path: /ready, port: 8080}, periodSeconds: 5}
      livenessProbe: *probe
      securityContext: &restricted {allowPrivilegeEscalation: false, readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts: &mounts [{name: config, mountPath: /etc/orders, readOnly: true}, {name: tmp, mountPath: /tmp}]
    - name: collector
      image: registry.invalid/observability/collector:0.131.0
      args: [--config=/etc/orders/collector.yaml]
      ports: [{name: otlp, containerPort: 4317}]
      env:
        - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: GOMEMLIMIT, value: 400MiB}
      resources: *resources
      livenessProbe: *probe
      securityContext: *restricted
      volumeMounts: *mounts
  volumes: [{name: config, configMap: {name: orders}}, {name: tmp, emptyDir: {}}]
status:
  phase: Running
  hostIP: 10.0.12.34
  podIP: 10.0.13.56
  qosClass: Burstable
  startTime: &time "2026-11-04T09:12:45Z"
  conditions:
    - {type: PodReadyToStartContainers, status: "True", lastTransitionTime: *time}
    - {type: Initialized, status: "True", lastTransitionTime: *time}
    - {type: Ready, status: "True", lastTransitionTime: *time}
    - {type: ContainersReady, status: "True", lastTransitionTime: *time}
    - {type: PodScheduled, status: "True", lastTransitionTime: *time}
  containerStatuses:
    - &status
      name: app
      ready: true
      started: true
      image: registry.invalid/checkout/orders:4.18.2
      imageID: registry.invalid/checkout/orders@sha256:0a1b2c3d4e5f60718293a4b5c6d7e8f9a0b1c2d3e4f5069f2c1e7a5b3d4c6e8f
      containerID: containerd://4e5f60718293a4b5c6d7e8f9a0b1c2d3e4f5069f2c1e7a5b3d4c6e8f0a1b2c3d
      resources: *resources
      volumeMounts: *mounts
      state: {running: {startedAt: *time}}
    - {<<: *status, name: collector}
