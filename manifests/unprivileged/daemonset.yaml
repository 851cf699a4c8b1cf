# Written by manifests/render.sh from chart/templates/daemonset.yaml.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  namespace: 'nodenet'
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    app.kubernetes.io/instance: 'nodenet'
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: nodenet
      app.kubernetes.io/instance: 'nodenet'
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
    type: RollingUpdate
  template:
    metadata:
      labels:
        app.kubernetes.io/instance: nodenet
        app.kubernetes.io/name: nodenet
      annotations:
        checksum/config: 166f731692af02c9
    spec:
      serviceAccountName: nodenet
      # The rules and routes are the node's, and the pod starts with no CNI and no cluster DNS.
      hostNetwork: true
      dnsPolicy: Default
      # A Service named nodenet would add NODENET_* variables, which the agent reads as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 10
      priorityClassName: system-node-critical
      tolerations:
        - operator: Exists
      nodeSelector:
        kubernetes.io/os: linux
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - key: eks.amazonaws.com/compute-type
                    operator: NotIn
                    values:
                      - fargate
                  - key: type
                    operator: NotIn
                    values:
                      - virtual-kubelet
      containers:
        - name: nodenet
          image: localhost/nodenet:0.1.0
          imagePullPolicy: IfNotPresent
          # Root with no capability can still open the node's sockets, and Kubernetes gives capabilities to root alone.
          # So the container starts as root, and setpriv hands three of them to nobody.
          command:
            - setpriv
            - --reuid=65534
            - --regid=65534
            - --clear-groups
            - --inh-caps=+net_admin,+net_raw,+dac_read_search
            - --ambient-caps=+net_admin,+net_raw,+dac_read_search
            - nodenet
          args: [serve]
          env:
            - { name: NODENET_NODE_NAME, valueFrom: { fieldRef: { fieldPath: spec.nodeName } } }
            - { name: NODENET_NODE_IP, valueFrom: { fieldRef: { fieldPath: status.hostIP } } }
            - { name: NODENET_HOST_ROOT, value: /host }
            - { name: NODENET_CONFIG, value: /etc/nodenet/config/config.yaml }
            - { name: NODENET_LISTEN, value: '127.0.0.1:20260' }
            - { name: NODENET_LISTEN_NODE_IP, value: 'true' }
            - { name: NODENET_INTERVAL, value: 30s }
            - { name: NODENET_WITHOUT_RUNTIME, value: 'true' }
          ports:
            - { name: http, containerPort: 20260 }
          # Ready means that a cycle has finished, whatever it found.
          readinessProbe:
            httpGet: { host: 127.0.0.1, port: http, path: /readyz, scheme: HTTP }
            periodSeconds: 5
            timeoutSeconds: 5
          # Not httpGet, which would kill the agent when the node's firewall drops loopback.
          livenessProbe:
            exec:
              command: [node, /opt/nodenet/alive.js, 'http://127.0.0.1:20260/healthz']
            initialDelaySeconds: 60
            periodSeconds: 120
            timeoutSeconds: 30
            failureThreshold: 3
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 20m
              memory: 128Mi
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
              add: [NET_ADMIN, NET_RAW, DAC_READ_SEARCH, SETUID, SETGID]
            seccompProfile: { type: RuntimeDefault }
            # SELinux keeps an ordinary container from the node's files.
            seLinuxOptions: { type: spc_t }
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            # With propagation the agent sees later mounts, and does not keep a pod's volume from being unmounted.
            - { name: host, mountPath: /host, readOnly: true, mountPropagation: HostToContainer }
            - { name: config, mountPath: /etc/nodenet/config, readOnly: true }
      volumes:
        - { name: host, hostPath: { path: /, type: Directory } }
        - { name: config, configMap: { name: nodenet } }
