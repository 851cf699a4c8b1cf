# What both variants of the DaemonSet need.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - rbac.yaml
  - own-node-policy.yaml
  - quota.yaml
  - config.yaml
