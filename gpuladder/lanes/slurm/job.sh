# shellcheck shell=bash
# A job. It makes a home of its own, so that the user's shared dotfiles are never touched, starts door.sh to run the
# commands of sessions, and then becomes the watchdog. The home and the secrets end with the job; the checkout stays.
: "${library:?}" "${join:?}" "${door:?}" "${install_from:?}" "${needed_urls?}" "${watchdog:?}"
eval "$library"
restore_login_variables
load_modules || exit
# For the user's own srun.
export SLURM_EXPORT_ENV=ALL
[[ -z ${SLURM_CPUS_PER_TASK-} ]] || export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
# For the agent, on a cluster that binds no cores.
export GPULADDER_CPUS=${SLURM_CPUS_ON_NODE-}
unset SLURM_TIME_FORMAT "${!SSH_@}"

home=${workspace:?}/.home-$SLURM_JOB_ID

clean_up() {
  remove_secrets_folder
  remove_folder "$home"
  # Without cgroups, SLURM loses track of what a session has detached. Until that has ended, it can write again.
  end_processes "$home" 0
  remove_secrets_folder
  remove_folder "$home"
  ! declare -F leave_group >/dev/null || leave_group
}

trap clean_up EXIT
trap exit TERM
trap : USR1
make_own_home "$home" || exit
use_own_home "$home"
# An earlier job of this stack had the same workspace.
rm -f "$workspace"/.gpuladder/{terms,terms-extras,run-phase,run-keep}
cd "$home/.gpuladder" || exit
printf %s "$library" >library && printf %s "$join" >./join && printf %s "$door" >door && mkfifo bell || exit

has_internet() {
  local url
  while read -r url; do
    [[ -z $url ]] || curl --silent --head --max-time 5 --output /dev/null -- "$url" || return
  done <<<"$needed_urls"
}

if [[ $install_from == login ]] || { [[ $install_from == auto ]] && ! has_internet; }; then
  touch install-from-login
  # So that `uv run` uses what is installed, and waits for no index.
  export UV_OFFLINE=1
fi

# The secrets stay in the home where another computer needs them: the login node to install, or the job's other nodes
# for the user's own srun.
if [[ ! -e install-from-login ]] && ((SLURM_JOB_NUM_NODES == 1)) && make_secrets_folder; then
  # shellcheck disable=SC2317,SC2329
  each_turn() { copy_or_restore_secrets; }
fi

cd "$workspace" || exit
# With job control, a process in the background keeps its signals.
set -m
bash --norc ~/.gpuladder/door open </dev/null &>/dev/null &
set +m
touch ~/.gpuladder/started
eval "$watchdog"
