{{- $scheme := include "nodenet.scheme" . -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: {{ .Release.Namespace | quote }}
  {{- include "nodenet.identity" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "nodenet.labels" . | nindent 6 }}
  updateStrategy:
    {{- toYaml .Values.updateStrategy | nindent 4 }}
  template:
    metadata:
      labels:
        {{- toYaml (merge (include "nodenet.labels" . | fromYaml) (.Values.podLabels | default dict)) | nindent 8 }}
      annotations:
        {{- $checksum := dict "checksum/config" (toYaml .Values.config | sha256sum | trunc 16) }}
        {{- toYaml (merge $checksum (.Values.podAnnotations | default dict)) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "nodenet.name" . }}
      # The rules and routes are the node's, and the pod starts with no CNI and no cluster DNS.
      hostNetwork: true
      dnsPolicy: Default
      {{- if .Values.privileged }}
      hostPID: true
      {{- end }}
      # A Service named nodenet would add NODENET_* variables, which the agent reads as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . }}
      {{- end }}
      {{- include "nodenet.placement" . | trim | nindent 6 }}
      containers:
        - name: nodenet
          {{- include "nodenet.image" . | nindent 10 }}
          {{- if not .Values.privileged }}
          # Root with no capability can still open the node's sockets, and Kubernetes gives capabilities to root alone.
          # So the container starts as root, and setpriv hands three of them to nobody.
          command:
            - setpriv
            - --reuid=65534
            - --regid=65534
            {{- if .Values.runtimeSocket }}
            # The runtime's socket is open to root's group.
            - --groups=0
            {{- else }}
            - --clear-groups
            {{- end }}
            - --inh-caps=+net_admin,+net_raw,+dac_read_search
            - --ambient-caps=+net_admin,+net_raw,+dac_read_search
            - nodenet
          {{- end }}
          args: [serve{{ range .Values.extraArgs }}, {{ toJson . }}{{ end }}]
          env:
            - { name: NODENET_NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: NODENET_NODE_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
            - { name: NODENET_HOST_ROOT, value: /host }
            - { name: NODENET_CONFIG, value: /etc/nodenet/config/config.yaml }
            - { name: NODENET_LISTEN, value: '127.0.0.1:{{ .Values.port }}' }
            - { name: NODENET_LISTEN_NODE_IP, value: {{ .Values.listenOnNodeIp | quote }} }
            - { name: NODENET_INTERVAL, value: {{ .Values.interval }} }
            {{- if .Values.observeOnly }}
            - { name: NODENET_OBSERVE_ONLY, value: 'true' }
            {{- end }}
            {{- if not .Values.runtimeSocket }}
            - { name: NODENET_WITHOUT_RUNTIME, value: 'true' }
            {{- end }}
            {{- with .Values.apiServer }}
            - { name: NODENET_API_SERVER, value: {{ quote . }} }
            {{- end }}
            {{- if .Values.tokenSecret }}
            - { name: NODENET_TOKEN_FILE, value: /etc/nodenet/token/token }
            {{- end }}
            {{- if .Values.tlsSecret }}
            - { name: NODENET_TLS_CERT_FILE, value: /etc/nodenet/tls/tls.crt }
            - { name: NODENET_TLS_KEY_FILE, value: /etc/nodenet/tls/tls.key }
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - { name: {{ $scheme }}, containerPort: {{ .Values.port }} }
          # Ready means that a cycle has finished, whatever it found.
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: {{ $scheme }}, path: /readyz, scheme: {{ upper $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 5
          # Not httpGet, which would kill the agent when the node's firewall drops loopback.
          livenessProbe:
            exec:
              command: [node, /opt/nodenet/alive.js, '{{ $scheme }}://127.0.0.1:{{ .Values.port }}/healthz']
            initialDelaySeconds: 60
            periodSeconds: 120
            timeoutSeconds: 30
            failureThreshold: 3
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- if .Values.privileged }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW, DAC_READ_SEARCH, SETUID, SETGID]
            seccompProfile: { type: RuntimeDefault }
            # SELinux keeps an ordinary container from the node's files.
            seLinuxOptions: { type: spc_t }
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # With propagation the agent sees later mounts, and does not keep a pod's volume from being unmounted.
            - { name: host, mountPath: /host, readOnly: true, mountPropagation: {{ .Values.mountPropagation | default "HostToContainer" }} }
            - { name: config, mountPath: /etc/nodenet/config, readOnly: true }
            {{- if .Values.tokenSecret }}
            - { name: token, mountPath: /etc/nodenet/token, readOnly: true }
            {{- end }}
            {{- if .Values.tlsSecret }}
            - { name: tls, mountPath: /etc/nodenet/tls, readOnly: true }
            {{- end }}
      volumes:
        - { name: host, hostPath: { path: /, type: Directory } }
        - { name: config, configMap: { name: {{ include "nodenet.name" . }} } }
        {{- with .Values.tokenSecret }}
        - { name: token, secret: { secretName: {{ quote . }} } }
        {{- end }}
        {{- with .Values.tlsSecret }}
        - { name: tls, secret: { secretName: {{ quote . }} } }
        {{- end }}
