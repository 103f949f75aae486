# docs/kubernetes.md explains these, and charts/examples/ has whole examples.

# Replaces RELEASE-orkas at the start of every object's name.
fullnameOverride: ""

gateway:
  # `service` runs a Deployment. `sidecar` makes only what a container in your own pods needs.
  mode: service

  image:
    repository: orkas
    tag: "" # The chart's appVersion.
    pullPolicy: IfNotPresent

  # The gateway's configuration file. With no providers or routes, it relays to OpenAI with each client's
  # own key. It lands in a ConfigMap, so write secrets as ${NAME}.
  config: {}
  # Secrets whose keys become environment variables.
  existingSecrets: []
  # More variables, as in a container: OTEL_*, ORKAS_LOG, HTTPS_PROXY.
  env: []
  tls:
    # A kubernetes.io/tls Secret for the clients' port.
    existingSecret: ""

  bindAddress: 0.0.0.0 # "::" in an IPv6 cluster.
  ports:
    clients: 6740
    admin: 6741
  threads: 2
  shutdown:
    # A stopping replica still takes calls for this long, while the cluster stops sending them.
    delaySeconds: 5
    # Open streams then have this long. The pod exits as soon as they end.
    timeoutSeconds: 300

  resources:
    requests: { cpu: 250m, memory: 256Mi }
    limits: { memory: 1Gi }
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: { drop: [ALL] }
    seccompProfile: { type: RuntimeDefault }
  extraVolumes: []
  extraVolumeMounts: []

  sidecar:
    # Allows many pods without Redis, each with its own limits, budgets and usage.
    independent: false

  monitoring:
    # These two need the Prometheus Operator. A sidecar gets a PodMonitor in place of a ServiceMonitor.
    serviceMonitor: { enabled: false, interval: 15s, labels: {} }
    alerts: { enabled: false, labels: {} }
    # A ConfigMap, with the label that Grafana's dashboard loader looks for.
    dashboards: { enabled: false, labels: { grafana_dashboard: "1" } }

  # The rest applies to `mode: service` alone.

  # More than one needs config.state.redis, and so does autoscaling.
  replicas: 1
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 10
    cpuPercent: 70
    # More metrics, as in a HorizontalPodAutoscaler.
    metrics: []
  # Made only where there can be more than one replica.
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  # Without Redis, a volume keeps usage, budgets and issued keys. It outlives the release.
  persistence:
    enabled: true
    size: 1Gi
    storageClass: ""
    existingClaim: ""
  service:
    type: ClusterIP
    annotations: {}

  imagePullSecrets: []
  serviceAccountName: ""
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # If empty, replicas prefer different nodes.
  topologySpreadConstraints: []

orchestrator:
  enabled: false

  # Whatever is left out is the gateway's. Give your own where MCP servers need more programs.
  image: {}

  # orkas.yaml, which needs `tokens`. `gateway.url` leads to this release's gateway unless you set it.
  # It lands in a ConfigMap, so write secrets as ${NAME}, or as ${file:PATH} with a Secret in extraVolumes.
  config: {}
  # Named flows and skills: each file's name, and its text.
  flows: {}
  # Secrets whose keys become environment variables.
  existingSecrets: []
  env: []

  bindAddress: 0.0.0.0 # "::" in an IPv6 cluster.
  port: 6742
  # How long a stopping pod lets open chats and calls in flight finish. The grace period follows it.
  shutdown:
    timeoutSeconds: 45

  # More than one needs, under config: runs.temporal, runs.store and memory.permanent on S3,
  # memory.postgres and memory.short_term.redis.
  replicas: 1
  # Made only where there is more than one replica.
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  # Until all of those are set, a volume keeps runs and memory. It outlives the release.
  persistence:
    size: 10Gi
    storageClass: ""
    existingClaim: ""
  service:
    type: ClusterIP
    annotations: {}

  monitoring:
    # `token` names the Secret and key that hold a token with the viewer role.
    serviceMonitor: { enabled: false, interval: 15s, labels: {}, token: { name: "", key: "" } }
    dashboards: { enabled: false, labels: { grafana_dashboard: "1" } }

  resources:
    requests: { cpu: 250m, memory: 256Mi }
    limits: { memory: 1Gi }
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    readOnlyRootFilesystem: true
    allowPrivilegeEscalation: false
    capabilities: { drop: [ALL] }
    seccompProfile: { type: RuntimeDefault }
  extraVolumes: []
  extraVolumeMounts: []

  imagePullSecrets: []
  serviceAccountName: ""
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
  nodeSelector: {}
  tolerations: []
  affinity: {}
  # If empty, replicas prefer different nodes.
  topologySpreadConstraints: []
