# shellcheck shell=bash disable=SC2016
# Ends GPU billing with no manager alive. There is no `set -e`: whatever fails, it tries again.
: "${lane:?}" "${workspace:?}" "${login?}" "${api?}" "${tick:?}" "${earliest:?}" "${first_terms:?}" "${first_extras:?}"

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
    # The extras are written last and read first, so the terms are never older than their number.
    echo "$seen|$(cat -- "$1/.gpuladder/terms-extras" 2>/dev/null)|$(cat -- "$1/.gpuladder/terms" 2>/dev/null)"
  ' visit "$workspace" "$$ $(date +%s) $tick $api_state"
}

# The bootstrap's session.sh does this too, but a bare machine has none and a restarted pod has lost its own.
count_sessions() {
  as_login timeout -k 5 20 bash --norc -c '
    cd || exit
    [[ ! -e .gpuladder/session.sh ]] && ! grep -qsxF "$1" .bashrc || exit 0
    touch .bashrc && { echo "$1" && cat .bashrc; } >.bashrc.gpuladder || exit
    [[ -e .gpuladder/session.sh ]] || cat .bashrc.gpuladder >.bashrc
    rm -f .bashrc.gpuladder
  ' count_sessions '[ -e ~/.gpuladder/session.sh ] || { true >~/.gpuladder/sessions/$$; } 2>/dev/null'
}

# Half a line, as a full disk leaves it, is ignored. So are terms on the disk that are older than those which the
# start-up script was given while the machine was stopped.
take_terms() {
  local number=0 limit=${guard_seconds-}
  [[ $1 =~ ^([0-9]+)\ ([0-9]+)\ end$ ]] && number=${BASH_REMATCH[1]} limit=${BASH_REMATCH[2]}
  ((number >= ${first_extras%% *})) || return 0
  [[ $2 =~ ^1\ ([0-9]+)\ ([0-9]+)\ ([0-9]+)\ ([^ ]+)\ end$ ]] || return 0
  expires=$((BASH_REMATCH[1] > earliest ? BASH_REMATCH[1] : earliest))
  grace=${BASH_REMATCH[2]} idle=${BASH_REMATCH[3]} guard=${BASH_REMATCH[4]} guard_seconds=$limit
}

# It is given a session's variables, but is not counted as one.
guard_passes() {
  [[ $guard == - ]] && return 0
  base64 -d <<<"$guard" | as_login timeout -k 5 "$guard_seconds" bash --norc -c '
    export GPULADDER_SESSION=guard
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

unused() {
  ((idle > 0 && $(date +%s) - active > idle))
}

look() {
  local seen extras terms
  IFS='|' read -r seen extras terms <<<"$(visit)"
  take_terms "$extras" "$terms"
  if [[ $seen == session ]] || ((idle == 0)) || gpu_in_use; then active=$(date +%s); fi
}

# The one way to an end. $1 tests the reason for it, and $2 is what to do if the guard passes.
gate() {
  local judged=$guard how=stop passed=
  guard_passes && how=$2 passed=yes
  # While the guard ran, the machine may have been extended, given another guard, or put to use.
  look
  "$1" && [[ $guard == "$judged" ]] || return 0
  if [[ $lane == slurm && $1 == unused && -z $passed ]]; then
    # A job cannot be stopped, so it gets another spell.
    active=$(date +%s)
  else
    end "$how"
  fi
}

main() {
  local booted active counting turn=0 api_state=ok
  [[ $lane != runpod ]] || api_state=unasked
  booted=$(date +%s) active=$booted
  take_terms "$first_extras" "$first_terms"
  count_sessions && counting=yes
  # Before the first call, which may be slow: the bootstrap finds the container's variables through our pid.
  look
  while :; do
    if [[ $lane == runpod ]] && [[ $api_state != ok || $((++turn % 30)) == 0 ]]; then
      api_state=unreachable
      runpod read && api_state=ok
    fi
    # On a VM's first boot, the login may not have existed yet.
    [[ ${counting-} ]] || { count_sessions && counting=yes; }
    look
    if overdue; then
      gate overdue terminate
    elif unused; then
      gate unused stop
    fi
    sleep "$tick" &
    wait $!
  done
}

main </dev/null
