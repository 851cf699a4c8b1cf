#!/usr/bin/env bash
# Usage: boot-node.sh NAME ROOT [SHARED_FOLDER...]
# Process 1 of a node. It prints its process id as the machine knows it, and lives until standard input closes.
set -euo pipefail
name=$1 root=$2
shift 2
read -r pid _ </proc/self/stat

hostname "$name"
ip link set lo up
while read -r folder; do echo 0 >"$folder/system.slice/cgroup.procs"; done <"$root/run/cgroups"

mount --bind "$root" "$root"
cd "$root"
for folder in "$@"; do
  mkdir -p "./$folder"
  mount -o bind,ro "$folder" "./$folder"
done
mount -t proc proc proc
mount -t sysfs -o ro sysfs sys

mount -t tmpfs -o mode=755 tmpfs dev
cp -a /dev/{null,zero,full,random,urandom,tty} dev/
mkdir dev/{pts,shm}
mount -t devpts -o newinstance,ptmxmode=666 devpts dev/pts
ln -s pts/ptmx dev/ptmx
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
ln -s null dev/kmsg

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  mount -t cgroup2 cgroup2 sys/fs/cgroup
  sed -E 's/[a-z_]+/+&/g' sys/fs/cgroup/cgroup.controllers >sys/fs/cgroup/cgroup.subtree_control
else
  mount -t tmpfs -o mode=755 tmpfs sys/fs/cgroup
  for controller in $(cut -d: -f2 /proc/self/cgroup); do
    mkdir "sys/fs/cgroup/${controller#name=}"
    mount -t cgroup -o "${controller/name=/none,name=}" cgroup "sys/fs/cgroup/${controller#name=}"
  done
fi

mkdir .machine
pivot_root . .machine
cd /
umount --lazy /.machine
rmdir /.machine

# These settings belong to the whole machine, so a node may not write them.
for folder in /proc/sys/{vm,kernel,fs}; do mount -o bind,ro "$folder" "$folder"; done
# The kubelet insists on six of them, and is content if it reads the values that it wants.
mkdir /run/shadow
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  path=${setting%=*}
  echo "${setting#*=}" >"/run/shadow/${path##*/}"
  mount --bind "/run/shadow/${path##*/}" "/proc/sys/$path"
done
mount --make-rshared /

echo "$pid"
# While it waits, bash reaps the orphans that the runtime leaves to process 1.
while read -r _; do :; done
