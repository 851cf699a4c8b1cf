# Written by manifests/render.sh from chart/templates/pod-monitor.yaml.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  namespace: 'nodenet'
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
spec:
  # The alerts and the dashboard expect job="nodenet" and a `node` label.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: nodenet
      app.kubernetes.io/instance: 'nodenet'
  podMetricsEndpoints:
    - port: http
      scheme: http
      interval: 30s
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
