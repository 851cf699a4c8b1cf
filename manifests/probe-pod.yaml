# Written by manifests/render.sh from chart/templates/probe-pod.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: 'nodenet'
  name: nodenet-probe
---
# OpenShift admits the pod only if its account may use these constraints. On other clusters this grants nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: 'nodenet'
  name: nodenet-probe-scc
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [nonroot-v2]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: 'nodenet'
  name: nodenet-probe-scc
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodenet-probe-scc }
subjects:
  - { kind: ServiceAccount, name: nodenet-probe, namespace: 'nodenet' }
---
# A pod in the pod network that only sleeps. The agent opens sockets in its namespace, to learn what pods really get.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: 'nodenet'
  name: nodenet-probe
  labels:
    app.kubernetes.io/name: nodenet-probe
    app.kubernetes.io/instance: 'nodenet'
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodenet-probe
      app.kubernetes.io/instance: 'nodenet'
  # It cannot start on a node that is full or has no pod network, and such nodes must not hold up a rollout.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 100% }
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: nodenet
        app.kubernetes.io/name: nodenet-probe
        # A mesh's proxy would answer in place of the network.
        sidecar.istio.io/inject: 'false'
        istio.io/dataplane-mode: none
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: nodenet-probe
      automountServiceAccountToken: false
      enableServiceLinks: false
      # As the first process, sleep ignores SIGTERM.
      terminationGracePeriodSeconds: 1
      # It has no priority class, so it never takes the place of another pod.
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: eks.amazonaws.com/compute-type
                    operator: NotIn
                    values:
                      - fargate
                  - key: type
                    operator: NotIn
                    values:
                      - virtual-kubelet
      containers:
        - name: probe
          image: localhost/nodenet:0.1.0
          imagePullPolicy: IfNotPresent
          command: [sleep, infinity]
          resources:
            requests: { cpu: 1m, memory: 4Mi }
            # The runtime needs some of this to start the container.
            limits: { memory: 32Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
