#!/usr/bin/env bash
# Usage: keep-node.sh NAME ROOT [SHARED_FOLDER...]
# Gives a node its namespaces and control groups, and removes them and ROOT once standard input closes.
# It runs in a session of its own, so it still tidies up after a test that was killed.
set -euo pipefail
root=$2
group=$(basename "$root")

groups=()
tidy() {
  for folder in "${groups[@]}"; do
    # A group stays busy for a moment after its last process has gone.
    for _ in {1..50}; do
      [ -d "$folder" ] || break
      find "$folder" -depth -type d -exec rmdir {} + 2>/dev/null || sleep 0.2
    done
  done
  rm -rf --one-file-system "$root"
}
trap tidy EXIT

if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
  # Version 2 gives no controllers to the children of a group that holds processes, as the caller's does.
  groups=("/sys/fs/cgroup/$group")
else
  # Below the caller's groups, so that the caller's limits still hold.
  while IFS=: read -r _ controller path; do
    [ -z "$controller" ] || groups+=("/sys/fs/cgroup/${controller#name=}${path%/}/$group")
  done </proc/self/cgroup
fi

for folder in "${groups[@]}"; do
  for level in "$folder" "$folder/system.slice"; do
    mkdir "$level"
    # A new cpuset of version 1 has no CPUs, and takes no process.
    if [ -e "$level/tasks" ] && [ -e "$level/cpuset.cpus" ]; then
      for file in cpuset.cpus cpuset.mems; do cat "$level/../$file" >"$level/$file"; done
    fi
  done
done
printf '%s\n' "${groups[@]}" >"$root/run/cgroups"

# Process 1 joins the groups first, because a cgroup namespace is rooted where its maker stands.
join='while read -r folder; do echo 0 >"$folder/cgroup.procs"; done <"$0"; exec unshare --cgroup "$@"'
unshare --net --mount --uts --ipc --pid --fork --kill-child \
  sh -ec "$join" "$root/run/cgroups" bash "$(dirname "$0")/boot-node.sh" "$@"
