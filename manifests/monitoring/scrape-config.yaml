# For a Prometheus that runs in the cluster without the Operator. It must be allowed to list and watch these pods.
scrape_configs:
  - job_name: nodenet
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - { role: pod, label: app.kubernetes.io/name=nodenet }
    relabel_configs:
      - { source_labels: [__meta_kubernetes_pod_container_port_name], regex: 'https?', action: keep }
      - { source_labels: [__meta_kubernetes_pod_container_port_name], target_label: __scheme__ }
      - { source_labels: [__meta_kubernetes_pod_node_name], target_label: node }
