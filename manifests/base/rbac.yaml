# Written by manifests/render.sh from chart/templates/rbac.yaml.
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: 'nodenet'
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
rules:
  # Its own Node, a list to choose peers from, and those few peers.
  - { apiGroups: [''], resources: [nodes], verbs: [get, list] }
  # Its own node's pods, and its peers' probe pods. RBAC cannot narrow a list to one node.
  - { apiGroups: [''], resources: [pods], verbs: [list] }
  # Why a pod here gets no sandbox, and which Service has an address that pods call with no answer.
  - { apiGroups: [''], resources: [events, services], verbs: [list] }
  # The NodenetProblem condition.
  - { apiGroups: [''], resources: [nodes/status], verbs: [patch] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodenet }
subjects:
  - { kind: ServiceAccount, name: nodenet, namespace: 'nodenet' }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: default
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
rules:
  - { apiGroups: [''], resources: [services], resourceNames: [kubernetes], verbs: [get] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list] }
  # Events about a Node live in this namespace.
  - { apiGroups: [''], resources: [events], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
rules:
  # The DNS Service, which is found by its label.
  - { apiGroups: [''], resources: [services], verbs: [list] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-node-lease
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
rules:
  # A silent peer that still renews its Lease is cut off from this node, and not dead.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get] }
---
# OpenShift admits the pod only if its account may use these constraints. On other clusters this grants nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: 'nodenet'
  name: nodenet-scc
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: default
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodenet }
subjects:
  - { kind: ServiceAccount, name: nodenet, namespace: 'nodenet' }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-system
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodenet }
subjects:
  - { kind: ServiceAccount, name: nodenet, namespace: 'nodenet' }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: kube-node-lease
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodenet }
subjects:
  - { kind: ServiceAccount, name: nodenet, namespace: 'nodenet' }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: 'nodenet'
  name: nodenet-scc
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: nodenet-scc }
subjects:
  - { kind: ServiceAccount, name: nodenet, namespace: 'nodenet' }
