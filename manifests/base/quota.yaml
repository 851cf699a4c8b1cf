# Written by manifests/render.sh from chart/templates/quota.yaml.
# Some clusters, GKE's among them, admit a system priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  namespace: 'nodenet'
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
spec:
  hard: { pods: 1M }
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [system-node-critical] }
