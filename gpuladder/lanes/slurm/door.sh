# shellcheck shell=bash
# SLURM ends whatever a step has left running, and gives a step other variables than its job. So the job's own
# script runs each command, and named pipes carry its input, output and status.
#   door open              in the job: runs each command whose folder is written to the pipe `bell`
#   door knock COMMAND...  in a step: hands the command over, and relays its input, output and status
own=${0%/*}

open() {
  local call
  # With job control, a process in the background keeps its signals.
  set -m
  while IFS= read -ru 4 call; do
    (
      mapfile -d '' words <"$call/command"
      (exec "${words[@]}") <"$call/in" >"$call/out" 2>"$call/errors"
      echo $? 1<>"$call/status"
      rm -rf "$call"
    ) 4<&- &
  done 4<>"$own/bell"
}

knock() {
  local call feeder errors status
  # A site may give a step no variables at all.
  export PATH=$PATH:/usr/bin:/bin
  call=$(mktemp -d "$own/call.XXXXXX") && mkfifo "$call"/{in,out,errors,status} || exit 255
  printf '%s\0' "$@" >"$call/command"
  exec 3<>"$call/status"
  cat <&0 >"$call/in" 2>/dev/null &
  feeder=$!
  cat <"$call/errors" >&2 &
  errors=$!
  echo "$call" >"$own/bell"
  cat <"$call/out" && wait "$errors" && read -ru 3 status
  kill "$feeder" "$errors" 2>/dev/null
  exit "${status:-255}"
}

"$@"
