# docs/install.md explains the choices, and docs/security.md what each one allows.

image:
  # Where you pushed the image. A released chart names its own.
  repository: kubecourier
  # Default: the chart's appVersion. A digest wins over a tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Sent as X-Courier-Cluster.
clusterName: ""
logLevel: info

# What the bridge may read. It gets list and watch, and nothing else.
watch:
  # Where triggers are read and `resources` are granted. Empty: in all namespaces.
  namespaces: []
  # The default is the four kinds of Fission's trigger.
  resources:
    - apiGroups: [""]
      resources: [pods, services, replicationcontrollers]
    - apiGroups: [batch]
      resources: [jobs]
  # Granted cluster-wide even if `namespaces` is set: Nodes, for example.
  clusterResources: []
  # WatchTriggers in these namespaces may look beyond their own.
  trustedNamespaces: []
  # Lets the bridge read Namespaces, which a trigger's namespaceSelector needs.
  namespaceSelectors: false
  # Without this, the chart refuses a rule that covers Secrets.
  allowSecrets: false

fission:
  # false: only WatchTriggers, which deliver to endpoints or only store.
  enabled: true
  # Default: http://router-internal.<release namespace>:8889
  routerUrl: ""
  # In the release namespace. An empty name sends requests unsigned.
  signingSecret:
    name: fission-internal-auth
    key: secret
  # Given to the relay's pods, because Fission's network policy admits it to the router.
  podLabels:
    svc: kubewatcher

bridge:
  replicas: 2
  # How long delivered events stay, for replay.
  retention: 7d
  # For each trigger, in Mi, Gi or Ti. In a crowded store a trigger gets less.
  maxBytes: 1Gi
  resources:
    requests: {cpu: 100m, memory: 224Mi}
    limits: {memory: 768Mi}
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  # These two replace the defaults, which spread the pods over nodes and zones.
  affinity: {}
  topologySpreadConstraints: []

relay:
  replicas: 2
  # A Secret whose key endpoints.yaml names the URLs that WatchTriggers may deliver to.
  endpointsSecret: ""
  # Volumes with the endpoints' certificates and tokens. Each is mounted at /etc/kubecourier/<name>.
  # Such as [{name: pager, secret: {secretName: pager-tls}}].
  extraVolumes: []
  # How long requests in flight may finish at a stop. The pod's grace period follows it.
  drainSeconds: 25
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 768Mi}
  # Such as [--retry-for=1h].
  extraArgs: []
  extraEnv: []
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

nats:
  # false: use externalNats.
  enabled: true
  # 3 survives the loss of a node; 1 is for trying things out. It cannot be changed later.
  replicas: 3
  image:
    repository: nats
    tag: 2.15.0-alpine
    digest: ""
    pullPolicy: IfNotPresent
  # A Secret with the keys password and route-password, each of letters and digits.
  # Default: a Job makes one in the cluster before the first install.
  existingSecret: ""
  storage:
    # Of each node's volume, in Mi, Gi or Ti. The bridge's --store-bytes is eight tenths of it.
    size: 20Gi
    className: ""
  # How often confirmed writes go to disk: `always`, or such as 10s. NATS' own default is 2m.
  syncInterval: ""
  resources:
    requests: {cpu: 100m, memory: 512Mi}
    limits: {memory: 2Gi}
  # Keep GOMEMLIMIT at about four fifths of the limit, so that NATS collects before it is killed.
  extraEnv:
    - {name: GOMEMLIMIT, value: 1600MiB}
  podLabels: {}
  podAnnotations: {}
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []
  affinity: {}
  topologySpreadConstraints: []

externalNats:
  # Several with commas. No credentials: they would show in the Deployments.
  url: ""
  # The first token of every subject. Each release that shares this NATS needs its own.
  prefix: kubecourier
  # Copies of each stream: 3 on a NATS cluster.
  streamReplicas: 1
  # The room that kubecourier may take, in Mi, Gi or Ti, counting one copy of each stream.
  # Default: the NATS account's limit. If that has none, nothing keeps the store from filling.
  storeBytes: ""
  # The JetStream domain, if it is across a leaf node.
  domain: ""
  # Where replies arrive, for a user with an inbox of its own. Default: _INBOX.
  inboxPrefix: ""
  # For a server with handshake_first.
  tlsFirst: false
  # A Secret, and which of its keys hold what. Name only those that it has.
  existingSecret: ""
  keys:
    creds: ""
    nkey: ""
    token: ""
    user: ""
    password: ""
    tlsCa: ""
    tlsCert: ""
    tlsKey: ""

# Both belong to the whole cluster: turn them off in a second release. An uninstall keeps them.
crd:
  enabled: true
admissionPolicies:
  enabled: true

networkPolicy:
  enabled: true
  # Who may read /metrics, which names triggers. Default: pods of any namespace.
  metricsFrom:
    - namespaceSelector: {}
  # Who may connect to NATS besides the bridge and the relay: subscribers, or a backup job.
  natsFrom: []
  # Lets the bridge reach only DNS, NATS and ports 443 and 6443, and the relay only DNS, NATS and
  # Fission's router. Endpoints, an external NATS and a trace collector then need rules below.
  restrictEgress: false
  bridgeEgress: []
  relayEgress: []

monitoring:
  # These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
  podMonitor:
    enabled: false
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # The services' `job` label. Default: the one that the PodMonitor gives them.
    job: ""
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

# For every pod. On OpenShift, set the three ids to null.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile:
    type: RuntimeDefault
