# shellcheck shell=bash disable=SC2016
# For a cloud to run as root when it shuts a machine down: a run's command is signalled, and what it has is saved.
: "${workspace:?}" "${login:?}" "${seconds:?}"
sudo -n -H -u "$login" timeout "$seconds" bash --norc -c '
  cd && [[ -x $1/.gpuladder/supervisor ]] && exec "$1/.gpuladder/supervisor" "$1" notice
' give_notice "$workspace"
