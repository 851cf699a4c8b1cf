{{- if and (hasPrefix "system-" (.Values.priorityClassName | default "")) (ne .Release.Namespace "kube-system") -}}
# Some clusters, GKE's among them, admit a system priority class only in a namespace that has a quota for it.
apiVersion: v1
kind: ResourceQuota
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodenet.identity" . | nindent 2 }}
spec:
  hard: { pods: 1M }
  scopeSelector:
    matchExpressions:
      - { scopeName: PriorityClass, operator: In, values: [{{ .Values.priorityClassName }}] }
{{- end }}
