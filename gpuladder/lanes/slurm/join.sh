# shellcheck shell=bash disable=SC1091
# `join job|install COMMAND...` runs the command in the job whose home this file is in. It starts on the login node, and
# an install stays there if the job has no internet.
own_node='' own=${0%/*} home=${0%/.gpuladder/*}
. "$own/library" || exit
restore_login_variables

if [[ $1 == install && -e $own/install-from-login ]]; then
  load_modules >&2 || exit
  use_own_home "$home"
  cd "${workspace:?}" || exit
  # The watchdog takes this for a session, so the job does not count as unused meanwhile.
  while kill -0 $$ && : >"$own/sessions/login"; do sleep 2; done </dev/null &>/dev/null &
  exec "${@:2}"
fi

# The user's own defaults for srun are not meant for this step.
for name in "${!SLURM_@}" "${!SRUN_@}"; do
  [[ $name == SLURM_CONF* ]] || unset "$name"
done
exec srun "--jobid=${home##*-}" --overlap --nodes=1 --ntasks=1 --mpi=none --export=ALL --unbuffered --quiet \
  ${own_node:+"--nodelist=$own_node"} "--chdir=${workspace:?}" /bin/bash --norc "$own/door" knock "${@:2}"
