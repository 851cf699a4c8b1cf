{{/* What the agent and the probe pod share. */}}

{{- define "nodenet.image" -}}
{{- $image := .Values.image -}}
image: {{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{- define "nodenet.placement" -}}
{{- range $key := list "tolerations" "nodeSelector" "affinity" "imagePullSecrets" }}
{{- if get $.Values $key }}
{{ toYaml (pick $.Values $key) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Takes the chart's context, a service account's name, and the SecurityContextConstraints that it may use. */}}
{{- define "nodenet.openShift" -}}
{{- $root := index . 0 -}}
{{- $account := index . 1 -}}
# OpenShift admits the pod only if its account may use these constraints. On other clusters this grants nothing.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: {{ $root.Release.Namespace | quote }}
  name: {{ $account }}-scc
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ index . 2 }}]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: {{ $root.Release.Namespace | quote }}
  name: {{ $account }}-scc
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $account }}-scc }
subjects:
  - { kind: ServiceAccount, name: {{ $account }}, namespace: {{ $root.Release.Namespace | quote }} }
{{- end }}
