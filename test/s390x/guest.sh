#!/usr/bin/env bash
# Usage: guest.sh MACHINE FOLDER COMMAND...
# Boots what make-root.sh left in MACHINE on an emulated s390x, runs the command in a copy of FOLDER, and prints the
# console. The guest has no network device, and sees no other file of this machine.
set -euo pipefail
machine=$1 folder=$2
shift 2

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/root"
cp -a "$folder" "$work/root/work"
cat >"$work/root/init" <<INIT
#!/usr/bin/busybox sh
export PATH=/usr/sbin:/usr/bin
busybox mount -t proc none /proc && busybox mount -t sysfs none /sys && busybox mount -t devtmpfs none /dev
busybox stty -onlcr
cd /work && $(printf '%q ' "$@") || echo "The command ended with status \$?."
busybox sleep 1
busybox poweroff -f
INIT
chmod +x "$work/root/init"

# The kernel unpacks one archive after the other.
(cd "$work/root" && find . | cpio --quiet --create --format=newc) | cat "$machine/root.cpio" - >"$work/initrd"
# At a random address, Linux 7.2 links its modules wrongly and stops.
timeout 900 qemu-system-s390x -nodefaults -nic none -display none -serial stdio -no-reboot -cpu max -m 2G \
  -kernel "$machine/kernel" -initrd "$work/initrd" -append 'loglevel=1 oops=panic panic=-1 mitigations=off nokaslr' </dev/null
