# shellcheck shell=bash disable=SC2016
# Ends GPU billing with no manager alive. There is no `set -e`: whatever fails, it tries again.
: "${lane:?}" "${workspace:?}" "${login?}" "${api?}" "${tick:?}" "${first_terms:?}"

# On a VM this runs as root, while the files and the guard are the login's.
as_login() {
  if [[ -n $login ]]; then sudo -n -H -u "$login" "$@"; else "$@"; fi
}

# Reports our health, and prints whether an SSH session has been open since the last visit, and the terms.
visit() {
  as_login timeout -k 5 20 bash --norc -c '
    cd || exit
    mkdir -p .gpuladder/sessions
    echo "$2" >.gpuladder/watchdog.new && mv .gpuladder/watchdog.new .gpuladder/watchdog
    seen=quiet
    for session in .gpuladder/sessions/*; do
      [[ -e $session ]] || continue
      seen=session
      kill -0 "${session##*/}" 2>/dev/null || rm -f "$session"
    done
    echo "$seen $(cat -- "$1/.gpuladder/terms" 2>/dev/null)"
  ' visit "$workspace" "$$ $(date +%s) $tick $api_state"
}

# Half a line, as a full disk leaves it, is ignored. The expiry at the claim is a lower bound.
take_terms() {
  [[ $1 =~ ^1\ ([0-9]+)\ ([0-9]+)\ ([0-9]+)\ ([^ ]+)\ end$ ]] || return 0
  : "${floor:=${BASH_REMATCH[1]}}"
  expires=$((BASH_REMATCH[1] > floor ? BASH_REMATCH[1] : floor))
  grace=${BASH_REMATCH[2]} idle=${BASH_REMATCH[3]} guard=${BASH_REMATCH[4]}
}

guard_passes() {
  [[ $guard == - ]] && return 0
  base64 -d <<<"$guard" | as_login timeout -k 5 600 bash --norc -c '
    set -- "$(cat)" && . "$HOME/.gpuladder/session.sh" && cd "$GPULADDER_CHECKOUT" || exit
    set -eo pipefail
    eval "$1"
  ' >/dev/null 2>&1
}

# A GPU that cannot be asked may be working.
gpu_in_use() {
  local use
  use=$(timeout 20 nvidia-smi --query-gpu=utilization.gpu --format=csv,noheader,nounits) || return 0
  [[ ${use//[[:space:]0]/} ]]
}

# The key goes in on stdin, to stay out of the process list. Prints the body, then the status.
http() {
  printf 'header = "Authorization: Bearer %s"\n' "$RUNPOD_API_KEY" |
    curl -sS -m 20 -K - -A gpuladder-watchdog/1 -H 'Content-Type: application/json' -w ' %{http_code}' "$@"
}

runpod() {
  local query reply pod=$api/v2/pods/$RUNPOD_POD_ID
  case $1 in
    read) query='query($input: PodFilter!) { pod(input: $input) { id } }' ;;
    stop) query='mutation($input: PodStopInput!) { podStop(input: $input) { id } }' ;;
    terminate) query='mutation($input: PodTerminateInput!) { podTerminate(input: $input) }' ;;
  esac
  reply=$(http "$api/graphql" -d "{\"query\":\"$query\",\"variables\":{\"input\":{\"podId\":\"$RUNPOD_POD_ID\"}}}")
  if [[ $reply == *' 410' ]]; then
    if [[ $1 == read ]]; then reply=$(http "$pod"); else reply=$(http "$pod/action" -d "{\"action\":\"$1\"}"); fi
  fi
  [[ $reply == *' 20'[04] && $reply != *'"errors"'* && ($1 != read || $reply == *"$RUNPOD_POD_ID"*) ]]
}

# A VM's disk and a cluster's scratch folder outlive this, so only a pod has two ways to end.
# A pod's own key may not be allowed to delete it. Stopped, it at least no longer bills for its GPUs.
end() {
  case $lane in
    runpod) runpod "$1" || { [[ $1 == terminate ]] && runpod stop; } ;;
    gcp) sudo shutdown -h now ;;
    slurm) exit 0 ;;
  esac
}

# The grace also follows each boot, so that a resumed machine can be given its new deadline.
overdue() {
  (($(date +%s) >= (expires > booted ? expires : booted) + grace))
}

look() {
  local report
  report=$(visit)
  [[ $report == session* ]] && active=$(date +%s)
  take_terms "${report#* }"
}

main() {
  local booted active how turn=0 api_state=ok
  [[ $lane != runpod ]] || api_state=unasked
  booted=$(date +%s) active=$booted
  take_terms "$first_terms"
  # Before the first call, which may be slow: the bootstrap finds the container's variables through our pid.
  look
  while :; do
    if [[ $lane == runpod ]] && [[ $api_state != ok || $((++turn % 30)) == 0 ]]; then
      api_state=unreachable
      runpod read && api_state=ok
    fi
    look
    if ((idle == 0)) || gpu_in_use; then active=$(date +%s); fi
    if overdue; then
      how=stop
      guard_passes && how=terminate
      # The deadline may have been extended while the guard ran.
      look
      overdue && end "$how"
    elif ((idle > 0 && $(date +%s) - active > idle)); then
      end stop
    fi
    sleep "$tick" &
    wait $!
  done
}

main </dev/null
