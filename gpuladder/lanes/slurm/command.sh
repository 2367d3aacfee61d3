# shellcheck shell=bash disable=SC1090,SC1091
# Runs one command on a login node.
: "${command:?}" "${input?}" "${folder?}"
# Some sites put SLURM on the PATH of login shells alone.
if ! command -v sbatch >/dev/null; then
  PATH=$(bash -lc 'echo && echo "$PATH"' 2>/dev/null </dev/null | grep -a /bin | tail -n 1):$PATH
fi
# The user's own defaults would change what we ask for, or hide our job.
unset "${!SBATCH_@}" "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SINFO_@}" SLURM_EXPORT_ENV
export SLURM_TIME_FORMAT=%s
{ [[ -z $folder ]] || { mkdir -p "$folder" && cd "$folder"; }; } && eval "timeout 100 $command" <<<"$input"
