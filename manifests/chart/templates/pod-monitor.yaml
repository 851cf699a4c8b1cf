{{- if .Values.podMonitor.enabled -}}
{{- if not .Values.listenOnNodeIp -}}
{{- fail "podMonitor needs listenOnNodeIp: Prometheus cannot reach a node's loopback." -}}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodenet.identity" . | nindent 2 }}
    {{- with .Values.podMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  # The alerts and the dashboard expect job="nodenet" and a `node` label.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "nodenet.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: {{ include "nodenet.scheme" . }}
      scheme: {{ include "nodenet.scheme" . }}
      interval: {{ .Values.podMonitor.interval }}
      {{- with .Values.tokenSecret }}
      authorization:
        credentials: { name: {{ quote . }}, key: token }
      {{- end }}
      {{- with .Values.podMonitor.tlsConfig }}
      tlsConfig:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      relabelings:
        - { action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
{{- end }}
