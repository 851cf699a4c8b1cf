{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ include "nodenet.name" . }}-dashboard
  labels:
    {{- toYaml (merge (include "nodenet.labels" . | fromYaml) (.Values.dashboard.labels | default dict)) | nindent 4 }}
data:
  nodenet.json: |
    {{- .Files.Get "files/dashboard.json" | replace "http://" (printf "%s://" (include "nodenet.scheme" .)) | nindent 4 }}
{{- end }}
