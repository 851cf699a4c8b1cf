# For a Prometheus that runs in the cluster without the Operator. It must be allowed to list and watch these pods.
scrape_configs:
  - job_name: nodenet
    kubernetes_sd_configs:
      - role: pod
        # Anyone can label a pod of their own, which would then be sent the token and could raise the alerts.
        namespaces: { names: [nodenet] }
        selectors:
          - { role: pod, label: app.kubernetes.io/name=nodenet }
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: 'https?', action: keep }
      - { source_labels: [__meta_kubernetes_pod_container_port_name], target_label: __scheme__ }
      - { source_labels: [__meta_kubernetes_pod_node_name], target_label: node }
