# The privileged agent and its probe pod. docs/deploying.md shows how to name your own image.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
  - daemonset.yaml
  - probe-pod.yaml
