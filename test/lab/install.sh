#!/usr/bin/env bash
# Installs what the tests run against: Debian packages, and Kubernetes from conda-forge.
# With --bench, also what the benchmarks need, and with --s390x the emulated machine. It starts and enables no service,
# and does nothing when all is in place.
set -euo pipefail

packages=(
  iproute2 iptables nftables ipset conntrack procps util-linux systemd openssl curl ca-certificates git zstd bzip2 gcc libc6-dev
  containerd runc containernetworking-plugins buildah busybox-static debootstrap debian-archive-keyring
  firewalld ufw dbus dnsmasq-base prometheus chromium
  user-mode-linux kmod ipvsadm
)
[ "${1:-}" != --bench ] || packages+=(time wrk prometheus-node-exporter)
[ "${1:-}" != --s390x ] || packages+=(
  qemu-system-misc mmdebstrap cpio gcc-{s390x,aarch64,powerpc64le}-linux-gnu libc6-dev-{s390x,arm64,ppc64el}-cross
)
services=(containerd firewalld ufw prometheus prometheus-node-exporter)
conda=(kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd coredns kubernetes-helm actionlint)
cache=${NODENET_LAB_CACHE:-/var/cache/nodenet-lab}

if [ "$(id -u)" != 0 ]; then
  echo "Installing the test tools needs root. Without them, 'npm test' skips the kernel and cluster tests." >&2
  exit 1
fi

missing=()
for package in "${packages[@]}"; do
  [ "$(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
done
if [ ${#missing[@]} -gt 0 ]; then
  if [ ! -e /usr/sbin/policy-rc.d ]; then
    printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d
    chmod +x /usr/sbin/policy-rc.d
    trap 'rm -f /usr/sbin/policy-rc.d' EXIT
  fi
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
  if [ -d /run/systemd/system ]; then
    for service in "${services[@]}"; do
      if [[ " ${missing[*]} " == *" $service "* ]]; then systemctl disable "$service"; fi
    done
  fi
fi

# Makes the conda environment $1 from the packages that follow, unless it already has just those.
environment() {
  local prefix=$cache/$1
  shift
  [ "$(cat "$prefix/.packages" 2>/dev/null)" != "$*" ] || return 0
  if ! command -v micromamba >/dev/null; then
    echo "micromamba is not on PATH: the cluster tests will be skipped. Install it and run this again." >&2
    return 0
  fi
  rm -rf "$prefix"
  micromamba create -q -y -p "$prefix" -c conda-forge "$@"
  echo "$*" >"$prefix/.packages"
}
environment kubernetes "${conda[@]}"
environment node24 nodejs=24
# Debian's Prometheus is built without Kubernetes discovery.
environment prometheus prometheus

[ "${1:-}" != --s390x ] || [ -e "$cache/s390x/root.cpio" ] || "$(dirname "$0")/../s390x/make-root.sh" "$cache/s390x"
