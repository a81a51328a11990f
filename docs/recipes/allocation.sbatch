#!/bin/bash
# A cluster that lasts for one Slurm job, and needs no root. Submit it from a directory that all nodes share.
# Needs Slurm 22.05 or later: before that, steps with --overlap could not share memory.
# Usage: sbatch --nodes=N allocation.sbatch RESOURCES -- COMMAND...
set -euo pipefail

scratch=$(mktemp --dry-run /tmp/dcache-p2p-XXXXXXXX) # on each node's own disk
key=$PWD/dcache-p2p-$SLURM_JOB_ID.key
port=$((20000 + SLURM_JOB_ID % 5000 * 2)) # jobs may share a node
seed=$(scontrol show hostnames | sed -n 1p)
on_each_node=(srun --overlap --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1)
export DCACHE_P2P_SOCKET=$scratch/agent.sock

"${on_each_node[@]}" mkdir -m 700 "$scratch"
dcache-p2p keygen "$key"
"${on_each_node[@]}" --output="dcache-p2p-%j-%N.log" dcache-p2p agent \
  --cache-dir "$scratch/cache" --key-file "$key" --listen "0.0.0.0:$port" --peers "$seed:$port" --drain-timeout 0s &
agents=$!

clean_up() {
  kill "$agents" && wait "$agents" || true
  rm "$key"
  "${on_each_node[@]}" sh -c 'chmod -R u+w "$0"; rm -rf "$0"' "$scratch"
}
trap clean_up EXIT

srun --overlap dcache-p2p run --dir "$scratch/task" "$@"
