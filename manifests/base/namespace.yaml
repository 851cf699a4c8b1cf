apiVersion: v1
kind: Namespace
metadata:
  name: nodenet
  labels:
    app.kubernetes.io/name: nodenet
    # The host's network, processes and files are allowed only at this level of Pod Security.
    pod-security.kubernetes.io/enforce: privileged
    pod-security.kubernetes.io/audit: privileged
    pod-security.kubernetes.io/warn: privileged
