#!/usr/bin/env bash
# Usage: build-image.sh CACHE ARCHIVE IMAGE, in the project's folder and in a mount namespace of its own.
# Builds the Dockerfile with no image registry. The base is a stand-in for node:24-trixie-slim: Debian 13 from
# debootstrap, with the lab's Node 24 and its headers. It and the layers stay in CACHE, so a later build takes seconds.
set -euo pipefail
cache=$1 archive=$2 image=$3
base=localhost/node-stand-in:24-trixie
store=$cache/image-store
work=$cache/image-work

[ ! -e "$archive" ] || exit 0
rm -rf --one-file-system "$work"
mkdir -p "$work/home"
buildah() { command buildah --root "$store" --runroot "$work/run" --storage-driver overlay "$@"; }

make_base() {
  local root=$work/base mirror container
  # With no Debian source on this machine, debootstrap takes its own default.
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  mkdir "$root"
  # In memory, dpkg does not wait for the disk after each file.
  mount -t tmpfs -o mode=755 tmpfs "$root"
  debootstrap --variant=minbase trixie "$root" ${mirror:+"$mirror"}
  cp -a "$cache"/node24/{bin,lib} "$root/usr/local/"
  rm -rf "$root"/usr/share/{doc,info,locale,man}/* "$root"/var/cache/apt/archives/*.deb "$root"/var/lib/apt/lists/*
  container=$(buildah from scratch)
  buildah copy --quiet "$container" "$root" /
  buildah config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "$container"
  buildah commit --quiet --rm "$container" "$base"
  umount --recursive "$root"
}
buildah inspect --type image "$base" >/dev/null 2>&1 || make_base

# npm in the build gets this machine's registry and certificate authorities, from a mount that no layer keeps.
echo "registry=$(npm config get registry)" >"$work/home/.npmrc"
authorities=$(npm config get cafile)
[ -f "$authorities" ] || authorities=${NODE_EXTRA_CA_CERTS:-}
if [ -f "$authorities" ]; then
  cp "$authorities" "$work/home/ca.crt"
  echo cafile=/root/ca.crt >>"$work/home/.npmrc"
fi

# With any other isolation or network, buildah adds a bridge and firewall rules to the machine.
buildah build --isolation chroot --network host --pull-never --layers --volume "$work/home:/root" \
  --volume "$cache/node24/include:/usr/local/include:ro" --build-arg "BASE=$base" --tag "$image" .
buildah push --quiet "$image" "docker-archive:$work/image.tar:$image"
mv "$work/image.tar" "$archive"

# Another test may be about to read a recent archive.
find "$(dirname "$archive")" -maxdepth 1 -name 'nodenet-*.tar' -mmin +15 ! -samefile "$archive" -delete
rm -rf --one-file-system "$work/home"
# Pruning also drops the layers that make the next build quick, so it waits until old builds have piled up.
[ "$(du -s --block-size=1G "$store" | cut -f1)" -le 4 ] || buildah rmi --prune
