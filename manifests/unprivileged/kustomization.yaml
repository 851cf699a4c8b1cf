# The agent as nobody, with three capabilities and no runtime socket.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../base
  - daemonset.yaml
