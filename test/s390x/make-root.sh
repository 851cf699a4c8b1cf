#!/usr/bin/env bash
# Usage: make-root.sh FOLDER
# Unpacks Debian 14's kernel, Node 24 and network tools for s390x, and leaves there what QEMU boots: `kernel` and `root.cpio`.
set -euo pipefail
folder=$1
root=$folder/root
rm -rf "$folder"
mkdir -p "$root"/usr/{bin,sbin,lib} "$root"/{proc,sys,dev,run,tmp}
ln -s usr/bin usr/sbin usr/lib "$root"

# With no Debian source on this machine, mmdebstrap takes its own default.
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
# A mirror that is a snapshot has an old index. Its signature is still checked, and the guest has no network.
mmdebstrap --quiet --variant=extract --skip=check/empty --architectures=s390x --aptopt='Acquire::Check-Valid-Until "false"' \
  --include=linux-image-s390x,nodejs,iproute2,nftables,util-linux,busybox,kmod forky "$root" ${mirror:+"$mirror"}

modules=("$root"/usr/lib/modules/*)
mv "${modules[0]}"/vmlinuz* "$folder/kernel"
rm -rf "$root"/{boot,var/cache,var/lib/apt,usr/share/{doc,locale,man}} "${modules[0]}"/kernel/{fs,drivers/{scsi,infiniband}}
depmod --basedir "$root" "${modules[0]##*/}"
(cd "$root" && find . | cpio --quiet --create --format=newc) >"$folder/draft"
rm -rf "$root"
mv "$folder/draft" "$folder/root.cpio"
