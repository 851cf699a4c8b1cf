apiVersion: v1
kind: ServiceAccount
metadata: { name: nodenet, namespace: nodenet }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: { name: nodenet }
rules:
  - { apiGroups: [''], resources: [nodes, pods, services], verbs: [get, list] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list] }
  - { apiGroups: [''], resources: [nodes/status], verbs: [patch] }
  - { apiGroups: [''], resources: [events], verbs: [create] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: { name: nodenet }
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodenet }
subjects: [{ kind: ServiceAccount, name: nodenet, namespace: nodenet }]
