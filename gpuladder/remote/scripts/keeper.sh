# shellcheck shell=bash disable=SC2016
# The parent of a run's command. It records the exit status even if the supervisor is killed. It is also a subreaper,
# so whatever the command leaves behind stays its descendant, and it stays until the supervisor has ended those.
pipe=$1 status_file=$2 script=$3
# A scheduler sends TERM to every process of a job.
trap : TERM HUP INT
exec 3<>"$pipe"
# A process group of its own, so that the command's `kill 0` does not reach us.
set -m
bash --norc "$script" </dev/null >&3 2>&3 3>&- &
command=$!
set +m
while
  wait "$command"
  status=$?
  kill -0 "$command"
do :; done
# In place, which a full disk allows.
printf '%-3s end' "$status" 1<>"$status_file"
while :; do read -rt 60 <>"$pipe.idle" || [[ -p $pipe.idle ]] || exit; done
