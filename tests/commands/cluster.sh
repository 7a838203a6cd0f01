#!/usr/bin/env bash
# Runs a command beside a one-node Slurm cluster. Needs root, and Debian's slurmctld, slurmd, slurm-client and iproute2.
# The cluster has no authentication and signals processes as root, so it lives in network and process namespaces of its
# own: nothing outside can reach it, it can signal nothing outside, and all that it starts ends with the command.
set -euo pipefail

if [ -z "${IN_NAMESPACES:-}" ]; then
  command -v slurmctld > /dev/null || { echo "Install slurmctld, slurmd and slurm-client first." >&2; exit 1; }
  IN_NAMESPACES=1 exec unshare --net --uts --pid --mount-proc --kill-child bash "$0" "$@"
fi

ip link set lo up
ip address add 10.0.0.1/32 dev lo  # name look-up fails on a machine that has 127.0.0.1 alone
hostname localhost

home=$(mktemp -d)
export SLURM_CONF=$home/slurm.conf
echo CgroupPlugin=cgroup/v1 > "$home/cgroup.conf"
cat > "$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MinJobAge=3600
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
StateSaveLocation=$home
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
NodeName=localhost CPUs=2
PartitionName=test Nodes=localhost Default=YES State=UP
CONF

slurmctld -D > "$home/slurmctld.log" 2>&1 &
slurmd -D > "$home/slurmd.log" 2>&1 &
trap 'kill $(jobs -p); wait; rm -rf "$home"' EXIT
for _ in $(seq 30); do
  if [ "$(sinfo --noheader --format %t 2> /dev/null)" = idle ]; then
    "$@"
    exit
  fi
  sleep 1
done
cat "$home"/*.log >&2
exit 1
