{{- define "nodenet.name" -}}
{{ ternary .Release.Name (printf "%s-nodenet" .Release.Name) (contains "nodenet" .Release.Name) }}
{{- end }}

{{/* `nodenet cluster` and the scrape config find agents by the first of these. */}}
{{- define "nodenet.labels" -}}
app.kubernetes.io/name: nodenet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* The name and labels of an object. More labels may follow. */}}
{{- define "nodenet.identity" -}}
name: {{ include "nodenet.name" . }}
labels:
  {{- include "nodenet.labels" . | nindent 2 }}
{{- end }}

{{/* Also the name of the container's port. */}}
{{- define "nodenet.scheme" -}}
{{ if .Values.tlsSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/* Its name label differs from the agent's, so that nothing takes it for one. */}}
{{- define "nodenet.probeLabels" -}}
app.kubernetes.io/name: nodenet-probe
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
