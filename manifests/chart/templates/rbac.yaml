{{- $writes := not .Values.observeOnly -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodenet.identity" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "nodenet.identity" . | nindent 2 }}
rules:
  # Its own Node, a list to choose peers from, and those few peers.
  - { apiGroups: [''], resources: [nodes], verbs: [get, list] }
  # Its own node's pods, and its peers' probe pods. RBAC cannot narrow a list to one node.
  - { apiGroups: [''], resources: [pods], verbs: [list] }
  # Why a pod here gets no sandbox, and which Service has an address that pods call with no answer.
  - { apiGroups: [''], resources: [events, services], verbs: [list] }
  {{- if $writes }}
  # The NodenetProblem condition.
  - { apiGroups: [''], resources: [nodes/status], verbs: [patch] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: default
  {{- include "nodenet.identity" . | nindent 2 }}
rules:
  - { apiGroups: [''], resources: [services], resourceNames: [kubernetes], verbs: [get] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list] }
  {{- if $writes }}
  # Events about a Node live in this namespace.
  - { apiGroups: [''], resources: [events], verbs: [create] }
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-system
  {{- include "nodenet.identity" . | nindent 2 }}
rules:
  # The DNS Service, which is found by its label.
  - { apiGroups: [''], resources: [services], verbs: [list] }
  - { apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list] }
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  namespace: kube-node-lease
  {{- include "nodenet.identity" . | nindent 2 }}
rules:
  # A silent peer that still renews its Lease is cut off from this node, and not dead.
  - { apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get] }
{{- range $namespace := list "" "default" "kube-system" "kube-node-lease" }}
{{- $kind := ternary "ClusterRole" "Role" (empty $namespace) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- with $namespace }}
  namespace: {{ . }}
  {{- end }}
  {{- include "nodenet.identity" $ | nindent 2 }}
roleRef: { apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ include "nodenet.name" $ }} }
subjects:
  - { kind: ServiceAccount, name: {{ include "nodenet.name" $ }}, namespace: {{ $.Release.Namespace | quote }} }
{{- end }}
---
{{ include "nodenet.openShift" (list . (include "nodenet.name" .) "privileged") }}
