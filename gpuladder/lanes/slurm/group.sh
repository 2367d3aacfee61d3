# shellcheck shell=bash disable=SC2016,SC2034,SC2154
# A job of several nodes. This script is the head. One step starts the other nodes, and each then runs job.sh as if it
# were a job of its own.
: "${library:?}" "${member:?}" "${job:?}" "${folder:?}" "${worker:?}" "${worker_watchdog:?}"
eval "$library"
restore_login_variables

# `sbatch --batch` can start this script on another node than the first.
mapfile -t nodes < <(echo "$SLURMD_NODENAME" && scontrol show hostnames "$SLURM_JOB_NODELIST" | grep -vxF "$SLURMD_NODENAME")
((${#nodes[@]} == SLURM_JOB_NUM_NODES)) || { echo "scontrol could not list the nodes $SLURM_JOB_NODELIST" && exit 1; }

# The step lasts as long as every node does, so its end ends the job. It is detached, because srun answers the TERM that
# announces the job's end by killing its tasks at once.
start_workers() {
  local id=$SLURM_JOB_ID count=$((${#nodes[@]} - 1)) name IFS=,
  for name in "${!SLURM_@}" "${!SRUN_@}"; do
    [[ $name == SLURM_CONF* ]] || unset "$name"
  done
  exec setsid -f bash --norc -c 'srun "--jobid=$0" "$@"; scancel --quiet "$0"' "$id" \
    --overlap --whole "--nodes=$count" "--ntasks=$count" --ntasks-per-node=1 "--nodelist=${nodes[*]:1}" --cpu-bind=none \
    --mpi=none --export=ALL --input=all --kill-on-bad-exit=1 --quiet --job-name=gpuladder \
    /bin/bash --norc -c 'IFS= read -rd "" script && eval "$script"'
}

# The workers read their script from here, and after it a line for each notice.
exec {to_workers}> >(start_workers)
job_variables=$(declare -p "${!SLURM_@}")
printf '%s\n%s\0' "$(declare -p library join door install_from needed_urls member job folder nodes job_variables worker_watchdog)" \
  "$worker" >&"$to_workers"

rank=0
eval "$member"
eval "$job"
