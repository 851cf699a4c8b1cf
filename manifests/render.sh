#!/usr/bin/env bash
# Usage: manifests/render.sh [FOLDER]
# Writes the plain manifests from the chart, into manifests/ unless a folder is given. A test fails when they differ.
set -euo pipefail
out=$(realpath "${1:-$(dirname "$0")}")
cd "$(dirname "$0")"
PATH=$PATH:${NODENET_LAB_CACHE:-/var/cache/nodenet-lab}/kubernetes/bin

# Usage: render FILE [HELM_FLAG...], where the file is named as its template.
render() {
  local file=$1 template=templates/${1##*/}
  shift
  mkdir -p "$out/$(dirname "$file")"
  {
    echo "# Written by manifests/render.sh from chart/$template."
    helm template nodenet chart --namespace nodenet --kube-version 1.34.0 --show-only "$template" "$@" |
      sed '1d; /^# Source: /d'
  } | ../node_modules/.bin/prettier --stdin-filepath "$file" >"$out/$file"
}

for name in rbac own-node-policy quota config; do render "base/$name.yaml"; done
render daemonset.yaml
render probe-pod.yaml
render unprivileged/daemonset.yaml --set privileged=false,runtimeSocket=false
render monitoring/pod-monitor.yaml --set podMonitor.enabled=true
render monitoring/prometheus-rule.yaml --set prometheusRule.enabled=true
