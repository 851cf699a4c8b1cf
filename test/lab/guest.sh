#!/usr/bin/env bash
# Runs a command as root under Debian's User-Mode Linux, and exits with its status. That kernel has what a test machine's
# may lack, IPVS and IP-in-IP, and its modules can be unloaded. It has iptables-legacy only.
# The guest has no network device, and sees this machine's files read-only.
set -euo pipefail

# tap sets these. They name a descriptor that the guest does not inherit, and a hook that writes files.
unset NODE_CHANNEL_FD NODE_OPTIONS

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/lib"
ln -s /usr/lib/uml/modules "$work/lib/modules"
cp -a /etc/alternatives "$work"
for link in "$work"/alternatives/ip{,6}tables{,-save,-restore}; do
  name=${link##*/}
  ln -sf "/usr/sbin/${name/tables/tables-legacy}" "$link"
done

# The kernel asks this program for its modules, and the tests find it on their PATH.
printf '#!/bin/sh\nexec /sbin/modprobe -d %q "$@"\n' "$work" >"$work/modprobe"
cat >"$work/init" <<INIT
#!/bin/bash
$(export -p)
export PATH=$work:\$PATH TMPDIR=/run/tmp NODENET_LAB_SLOWNESS=6
mount -t proc none /proc && mount -t sysfs none /sys && mount -t tmpfs none /run && mkdir \$TMPDIR
ln -s /proc/self/fd /dev/fd && ln -s fd/0 /dev/stdin && ln -s fd/1 /dev/stdout && ln -s fd/2 /dev/stderr
mount -t hostfs -o $work none $work && mount --bind $work/alternatives /etc/alternatives
echo $work/modprobe >/proc/sys/kernel/modprobe
stty -onlcr
cd $(printf %q "$PWD") && $(printf '%q ' "$@") </dev/null 2>&1 | cat
echo \${PIPESTATUS[0]} >$work/status
sync
exec busybox poweroff -f
INIT
chmod +x "$work/modprobe" "$work/init"

cc -D_GNU_SOURCE -O2 -shared -fPIC -Wl,-z,now -o "$work/registers.so" "$(dirname "$0")/guest-registers.c"

# Each system call in the guest wakes another process. That is many times quicker when both are on the same CPU,
# and when neither has to wait there behind other programs.
cpu=$(awk -F '[^0-9]+' '/^Cpus_allowed_list/ { print $NF }' /proc/self/status)

# Before it has a console, the kernel prints lines of its own.
TMPDIR=$work timeout 1150 nice -n -8 taskset --cpu-list "$cpu" env "LD_PRELOAD=$work/registers.so" \
  linux.uml mem=2G rootfstype=hostfs ro "init=$work/init" "uml_dir=$work" loglevel=0 \
  con=null con0=null,fd:3 3>&1 >"$work/log" 2>&1 </dev/null || true
[ -e "$work/status" ] || { cat "$work/log" >&2; exit 125; }
exit "$(cat "$work/status")"
