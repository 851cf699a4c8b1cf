# Written by manifests/render.sh from chart/templates/config.yaml.
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: 'nodenet'
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
data:
  config.yaml: |
    flows: []
    silences: []
