# shellcheck shell=bash
# Runs one of SLURM's commands on the login node. Its output, its status and the node's time are framed, because the
# user's start-up files may print anything before and after.
: "${command:?}" "${input?}" "${folder?}"
# The user's own defaults would change what we ask for, or hide our job.
unset "${!SBATCH_@}" "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SINFO_@}"
export SLURM_TIME_FORMAT=%s
echo '<gpuladder>'
{
  { [[ -z $folder ]] || { mkdir -p "$folder" && cd "$folder"; }; } && eval "timeout 100 $command"
} <<<"$input" 2>&1
printf '\n</gpuladder %s %s>\n' $? "$(date +%s)"
