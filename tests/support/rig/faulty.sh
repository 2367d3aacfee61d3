#!/bin/bash
# Installed under the name of each SLURM command, or question to a host: logs the call, then obeys the first fault that is due.
name=${0##*/}
root=${0%/*}/..
real=$root/real

{
  flock 9
  echo "$name" >&9
  mapfile -t calls <"$root/calls"
} 9>>"$root/calls"

answer=
while read -r pattern candidate since skip times; do
  [[ $pattern == "*" || $pattern == "$name" ]] || continue
  seen=0
  for call in "${calls[@]:since}"; do
    if [[ $pattern == "*" || $pattern == "$call" ]]; then ((++seen)); fi
  done
  if ((seen > skip && seen <= skip + times)); then
    answer=$candidate
    break
  fi
done <"$root/faults"

fail() {
  case $name in
    sbatch) echo "sbatch: error: Batch job submission failed: $1" ;;
    squeue) echo "slurm_load_jobs error: $1" ;;
    sinfo) echo "slurm_load_partitions: $1" ;;
    scancel | scontrol | sacct) echo "$name: error: $1" ;;
    *) echo "bash: fork: Cannot allocate memory" ;;
  esac >&2
  exit 1
}

start_named_job() {
  local filter=() occupiers
  while (($#)); do
    case $1 in
      -n | --name | --jobname) filter+=("--name=$2") && shift ;;
      --name=* | --jobname=*) filter+=("--name=${1#*=}") ;;
      -s | --signal | -u | --user) shift ;;
      [0-9]*) filter+=("--jobs=$1") ;;
    esac
    shift
  done
  mapfile -t occupiers <"$root/occupiers"
  if ((${#occupiers[@]})); then "$real/scancel" --quiet "${occupiers[@]}"; fi
  until [[ $("$real/squeue" -h -o %T "${filter[@]}") == *RUNNING* ]]; do
    if ((SECONDS >= 30)); then
      echo "rig: the job named to scancel did not start" >&2
      return
    fi
    sleep 0.1
  done
}

case $answer in
  error) fail "Unable to contact slurm controller (connect failure)" ;;
  empty) exit 0 ;;
  lost)
    "$real/$name" "$@" &>/dev/null
    fail "Socket timed out on send/recv operation"
    ;;
  malformed)
    "$real/$name" "$@" &>/dev/null
    echo '<<%% gar|bled ?? reply'
    exit 0
    ;;
  hold)
    reply=$(mktemp -d)
    "$real/$name" "$@" >"$reply/out" 2>"$reply/err"
    status=$?
    SECONDS=0
    while [[ -e $root/hold ]] && ((SECONDS < 60)); do sleep 0.1; done
    cat "$reply/out"
    cat "$reply/err" >&2
    rm -r "$reply"
    exit "$status"
    ;;
  start_first) start_named_job "$@" ;;
esac
exec "$real/$name" "$@"
