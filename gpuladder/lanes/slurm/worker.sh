# shellcheck shell=bash disable=SC2034,SC2154
# Starts a node other than the head. It swaps the step's variables for the job's, since launchers that find a step's
# would take the workers for the whole job.
for rank in "${!nodes[@]}"; do
  [[ ${nodes[rank]} != "$SLURMD_NODENAME" ]] || break
done
of_this_node=$(declare -p SLURM_{CPUS_ON_NODE,GPUS_ON_NODE,TASK_PID,TOPOLOGY_ADDR} 2>/dev/null)
gpus=${SLURM_STEP_GPUS-}
unset "${!SLURM_@}" "${!SRUN_@}"
eval "$job_variables"
eval "$of_this_node"
export SLURM_NODEID=$rank SLURM_PROCID=$rank SLURM_GTIDS=$rank
[[ -z $gpus ]] || export SLURM_JOB_GPUS=$gpus

watchdog=$worker_watchdog
eval "$member"
eval "$job"
