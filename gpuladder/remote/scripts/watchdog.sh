# shellcheck shell=bash disable=SC2016
# The watchdog ends a machine's GPU billing when it expires or goes idle, with no other computer involved.
# There is no `set -e`: whatever fails, it tries again.
#
# Each lane's own watchdog.sh comes before this file, and defines:
#   end stop|terminate   stops or deletes this machine, as far as the lane can
#   api_works            only if `end` calls an API: whether that API answers
: "${can_stop?}" "${workspace:?}" "${login?}" "${tick:?}" "${earliest:?}" "${first_terms:?}" "${first_extras:?}"

# On a VM this runs as root, while the files and the guard are the login's.
as_login() {
  if [[ -n $login ]]; then sudo -n -H -u "$login" "$@"; else "$@"; fi
}

# Reports our health, and prints whether an SSH session has been open since the last call, and the terms.
report_and_read() {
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
  ' report_and_read "$workspace" "$$ $(date +%s) $tick $api_state"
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

# The grace also follows each boot, so that a resumed machine can be given its new deadline.
overdue() {
  (($(date +%s) >= (expires > booted ? expires : booted) + grace))
}

unused() {
  ((idle > 0 && $(date +%s) - active > idle))
}

read_state() {
  local seen extras terms
  IFS='|' read -r seen extras terms <<<"$(report_and_read)"
  take_terms "$extras" "$terms"
  if [[ $seen == session ]] || ((idle == 0)) || gpu_in_use; then active=$(date +%s); fi
}

# The one way to an end. $1 tests the reason for it, and $2 is what to do if the guard passes.
gate() {
  local judged=$guard how=stop passed=
  guard_passes && how=$2 passed=yes
  # While the guard ran, the machine may have been extended, given another guard, or put to use.
  read_state
  "$1" && [[ $guard == "$judged" ]] || return 0
  if [[ -z $can_stop && $1 == unused && -z $passed ]]; then
    # Its only end would be a deletion, which the guard forbids. So it gets another idle period.
    active=$(date +%s)
  else
    end "$how"
  fi
}

main() {
  local booted active counting uses_api turn=0 api_state=ok
  declare -F api_works >/dev/null && uses_api=yes api_state=unasked
  booted=$(date +%s) active=$booted
  take_terms "$first_extras" "$first_terms"
  count_sessions && counting=yes
  # Before the first call, which may be slow: the bootstrap finds the container's variables through our pid.
  read_state
  while :; do
    if [[ ${uses_api-} ]] && [[ $api_state != ok || $((++turn % 30)) == 0 ]]; then
      api_state=unreachable
      api_works && api_state=ok
    fi
    # On a VM's first boot, the login may not have existed yet.
    [[ ${counting-} ]] || { count_sessions && counting=yes; }
    read_state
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
