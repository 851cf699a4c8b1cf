{{- /* Only a privileged agent can enter another network namespace. */ -}}
{{- if and .Values.privileged (dig "enabled" true (.Values.probePod | default dict)) -}}
{{- $name := printf "%s-probe" (include "nodenet.name" .) -}}
# A pod in the pod network that only sleeps. The agent opens sockets in its namespace, to learn what pods really get.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}
  labels:
    {{- include "nodenet.probeLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "nodenet.probeLabels" . | nindent 6 }}
  # It cannot start on a node that is full or has no pod network, and such nodes must not hold up a rollout.
  updateStrategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 100% }
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "nodenet.probeLabels" . | fromYaml) (.Values.podLabels | default dict)) | nindent 8 }}
        # A mesh's proxy would answer in place of the network.
        sidecar.istio.io/inject: 'false'
        istio.io/dataplane-mode: none
      annotations:
        linkerd.io/inject: disabled
    spec:
      serviceAccountName: {{ $name }}
      automountServiceAccountToken: false
      enableServiceLinks: false
      # As the first process, sleep ignores SIGTERM.
      terminationGracePeriodSeconds: 1
      # It has no priority class, so it never takes the place of another pod.
      {{- include "nodenet.placement" . | trim | nindent 6 }}
      containers:
        - name: probe
          {{- include "nodenet.image" . | nindent 10 }}
          command: [sleep, infinity]
          resources:
            requests: { cpu: 1m, memory: 4Mi }
            # The runtime needs some of this to start the container.
            limits: { memory: 32Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 65534
            runAsGroup: 65534
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
---
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ .Release.Namespace | quote }}
  name: {{ $name }}
---
{{ include "nodenet.openShift" (list . $name "nonroot-v2") }}
{{- end }}
