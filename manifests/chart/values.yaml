image:
  # No image is published. Build the Dockerfile, push it, and name your copy here.
  repository: localhost/nodenet
  # Empty: the chart's appVersion.
  tag: ''
  # sha256:…, which beats the tag.
  digest: ''
  # A node with broken networking may be unable to pull.
  pullPolicy: IfNotPresent
imagePullSecrets: []

# false: run as nobody, with NET_ADMIN, NET_RAW and DAC_READ_SEARCH only.
privileged: true
# false: leave the container runtime alone, and skip the checks that need it. Without `privileged`, this also
# takes away the right to open its socket.
runtimeSocket: true
# true: write no Node condition and no Event, and grant no right to.
observeOnly: false
# Confine each agent to its own Node's condition and Events. Needs Kubernetes 1.30.
ownNodePolicy: true
# A second DaemonSet, in the pod network, from which the agent probes. It takes one pod address on each node.
# It is left out without `privileged`.
probePod:
  enabled: true
# None: for nodes whose / is a private mount, as on Docker Desktop and WSL2.
mountPropagation: HostToContainer

port: 20260
# false: serve on loopback only. That leaves `kubectl port-forward` and the Node condition.
listenOnNodeIp: true
interval: 30s
# An https:// URL. Empty: the `kubernetes` Service, and then the address that the kubelet uses.
apiServer: ''
# The agent's config file.
config:
  silences: []
  flows: []
# More flags for `nodenet serve`, and more variables in the form of a container's `env`.
extraArgs: []
extraEnv: []

# A Secret with the key `token`. Every route but /healthz and /readyz then asks for it.
tokenSecret: ''
# A Secret with the keys `tls.crt` and `tls.key`. The agent then serves HTTPS.
tlsSecret: ''

resources:
  requests: { cpu: 20m, memory: 128Mi }
  # No CPU limit: throttling would slow a cycle just when the node is in trouble.
  limits: { memory: 512Mi }
priorityClassName: system-node-critical
updateStrategy:
  type: RollingUpdate
  # Two agents cannot share a node's port, so there is no surge.
  rollingUpdate: { maxUnavailable: 10% }
tolerations:
  - operator: Exists
nodeSelector:
  kubernetes.io/os: linux
# Fargate nodes and virtual kubelets run no DaemonSet, so a rollout would wait for them for ever.
affinity:
  nodeAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      nodeSelectorTerms:
        - matchExpressions:
            - { key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate] }
            - { key: type, operator: NotIn, values: [virtual-kubelet] }
podLabels: {}
podAnnotations: {}

# These two need the Prometheus Operator. `labels` are for its selectors.
podMonitor:
  enabled: false
  labels: {}
  interval: 30s
  # With `tlsSecret`: how Prometheus verifies the agents, such as `ca` and `serverName`.
  tlsConfig: {}
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: '1'
