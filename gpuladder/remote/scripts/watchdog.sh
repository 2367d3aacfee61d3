# shellcheck shell=bash disable=SC2016
# The watchdog ends a machine's GPU billing when it expires, goes idle or has finished its runs, with no other computer
# involved. It also starts the agent, which so belongs to no SSH session.
# There is no `set -e`: whatever fails, it tries again.
#
# Each lane's own watchdog.sh comes before this file, and defines:
#   end stop|terminate   stops or deletes this machine, as far as the lane can
#   api_works            only if `end` calls an API: whether that API answers
#   each_turn            optional: whatever else it does with the terms, each time that they have been read
#   leave_word KEY TEXT  only if `end` cannot delete: tells the cloud what was found, for whoever deletes it later
# It may also set `stop_erases`, for a machine whose workspace would not outlive a stop, and `disk_warning`, for
# one whose stopped disk is not kept for ever.
: "${can_stop?}" "${workspace:?}" "${login?}" "${tick:?}" "${earliest:?}" "${first_terms:?}" "${first_extras:?}"
: "${await_run:?}" "${has_gpus?}" "${ceiling:?}" "${cutoff:?}" "${work_script:?}"
# However short the grace, a run gets this long after expiry to be saved, and a client this long after a boot to pull.
LEAST_SECONDS=120
# An agent that has died this often will not finish.
MOST_STARTS=20
# `notify` is run this long before the expiry, or half way there if that is later.
NOTICE_SECONDS=3600
# Of one core. Shells, editors and notebooks that only wait take less.
BUSY_PERCENT=5

# On a VM this runs as root, while the files and the guard are the login's.
as_login() {
  if [[ -n $login ]]; then sudo -n -H -u "$login" "$@"; else "$@"; fi
}

# Reports our health, and prints whether an SSH session has been open since the last call, the run's phase, whether
# the machine outlives its run, and the terms.
report_and_read() {
  as_login timeout -k 5 20 bash --norc -c '
    cd || exit
    [[ -d .gpuladder/sessions ]] || mkdir -p .gpuladder/sessions
    echo "$2" >.gpuladder/watchdog.new && mv .gpuladder/watchdog.new .gpuladder/watchdog
    seen=quiet
    for session in .gpuladder/sessions/*; do
      [[ -e $session ]] || continue
      seen=session
      kill -0 "${session##*/}" 2>/dev/null || rm -f "$session"
    done
    exec 2>/dev/null
    run= kept= extras= terms=
    read -r run <"$1/.gpuladder/run-phase"
    [[ ! -e $1/.gpuladder/run-keep ]] || kept=yes
    # The extras are written last and read first, so the terms are never older than their number.
    read -r extras <"$1/.gpuladder/terms-extras"
    read -r terms <"$1/.gpuladder/terms"
    echo "$seen|$run|$kept|$extras|$terms"
  ' report_and_read "$workspace" "$$ $now $tick $api_state"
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

# It is given a session's variables, but is not counted as one. It fails where a reboot has taken the .env.
guard_passes() {
  [[ $guard == - ]] && return 0
  base64 -d <<<"$guard" | as_login timeout -k 5 "$guard_seconds" bash --norc -c '
    export GPULADDER_SESSION=guard
    [[ -e $HOME/.gpuladder/exports || ! -L $HOME/.gpuladder/exports ]] || exit
    set -- "$(cat)" && . "$HOME/.gpuladder/session.sh" && cd "$GPULADDER_CHECKOUT" || exit
    set -eo pipefail
    eval "$1"
  ' >/dev/null 2>&1
}

# A person's commits and edits, which only a client can save. If that cannot be told, there may be some.
# It also closes the agent's queue, so that no run arrives between the last look and the machine's end.
holds_work() {
  [[ $(printf 'workspace=%q most_bytes= closing=yes\n%s' "$workspace" "$work_script" |
    as_login timeout -k 5 120 bash --norc -c 'eval "$(cat)"' 2>/dev/null) != *'gpuladder-work none' ]]
}

reopen_queue() {
  as_login bash --norc -c 'cd && rm -f -- "$1/.gpuladder/closing"' reopen_queue "$workspace" 2>/dev/null
}

# A GPU that cannot be asked may be working.
gpu_in_use() {
  local use
  use=$(our_gpus utilization.gpu) || return 0
  # A MIG slice does not tell how busy it is. Whatever feeds it keeps a CPU busy.
  if [[ $use == *N/A* ]]; then cpu_in_use; else [[ ${use//[[:space:]0]/} ]]; fi
}

# The processor time, in hundredths of a second, of the login's processes and of all that they have started. They are
# known by their HOME, since a container and a cluster's job are shown the load of the whole host.
cpu_ticks() {
  local home pids seen=" $$ " file stat children total=0
  home=$(as_login bash --norc -c 'echo "$HOME"')
  mapfile -t pids < <(grep -lszxF -- "HOME=$home" /proc/[0-9]*/environ | cut -d / -f 3)
  while ((${#pids[@]})); do
    if [[ $seen != *" ${pids[0]} "* ]] && read -r stat <"/proc/${pids[0]}/stat"; then
      read -ra stat <<<"${stat##*) }"
      seen+="${pids[0]} " total=$((total + stat[11] + stat[12] + stat[13] + stat[14]))
      for file in "/proc/${pids[0]}"/task/*/children; do
        read -ra children <"$file"
        pids+=("${children[@]}")
      done
    fi
    pids=("${pids[@]:1}")
  done 2>/dev/null
  echo "$total"
}

# The sum falls when a process ends, which is a sign of use too.
cpu_in_use() {
  local before=${ticks-0} since=${ticks_at-0}
  ticks=$(cpu_ticks) ticks_at=$SECONDS
  local used=$((ticks - before))
  ((${used#-} > BUSY_PERCENT * (ticks_at - since > 1 ? ticks_at - since : 1)))
}

in_use() {
  if [[ -n $has_gpus ]]; then gpu_in_use; else cpu_in_use; fi
}

# Whether anything in the workspace is newer than the bootstrap, apart from caches and our own files.
has_new_files() {
  [[ $(as_login bash --norc -c '
    cd && cd -- "$1" 2>/dev/null || exit 0
    [[ ! -e .gpuladder/ready ]] || newer=(-cnewer .gpuladder/ready)
    find . \( -path ./.gpuladder -o -path ./.cache -o -name __pycache__ -o -path "*/.git/index" \) -prune \
      -o ! -type d "${newer[@]}" -print -quit || echo unknown
  ' has_new_files "$workspace" 2>/dev/null) ]]
}

# Where a stop erases the disk, it needs what a deletion needs: a guard that has passed, or nothing to lose.
stop_would_lose_work() {
  [[ -n ${stop_erases-} ]] || return 1
  [[ -n $1 && -z $work && $phase != live && $phase != unsaved ]] || return 0
  [[ $guard == - ]] && has_new_files
}

# Such a machine cannot wait for ever. An extension past the ceiling still leaves a day.
past_ceiling() {
  local last=$ceiling
  ((expires <= earliest || expires + 86400 <= last)) || last=$((expires + 86400))
  [[ -n ${stop_erases-} ]] && ((ceiling && now >= last))
}

# The link has the name by which earlier releases' watchdogs know it.
agent() {
  as_login bash --norc -c '
    cd && exec "$1/.gpuladder/supervisor" "$@" >>"$1/.gpuladder/supervisor.log" 2>&1
  ' agent "$workspace" "$@"
}

tend_run() {
  [[ $phase == live ]] || return 0
  if ! kill -0 "${agent_pid:-none}" 2>/dev/null; then
    agent supervise "$booted" &
    agent_pid=$! starts=$((starts + 1))
  fi
  ((now < expires)) || agent expire
}

# Once for each expiry. It waits for the bootstrap to have brought the command.
warn_of_expiry() {
  local left=$((expires - now))
  ((left > 0 && left <= NOTICE_SECONDS && 2 * left <= expires - booted)) && [[ ${warned_of-} != "$expires" ]] || return 0
  as_login bash --norc -c '
    cd && [[ -e .gpuladder/notify ]] || exit
    export GPULADDER_SESSION=notify GPULADDER_RUN_STATE=expiring GPULADDER_EXPIRES_AT=$(date -ud "@$1" +%FT%TZ)
    timeout -k 5 60 bash --norc -c ". ~/.gpuladder/session.sh && cd \"\$GPULADDER_CHECKOUT\"; . ~/.gpuladder/notify" &
  ' warn_of_expiry "$expires" &>/dev/null && warned_of=$expires
}

# Tells `notify` that the disk goes on billing, and why. For a person's work, it also leaves a note for the next boot.
report_kept_disk() {
  [[ -n $can_stop ]] || return 0
  as_login timeout -k 5 60 bash --norc -c '
    cd || exit
    [[ -z $3 ]] || touch -- "$1/.gpuladder/kept-for-work"
    [[ -e .gpuladder/notify ]] || exit
    export GPULADDER_SESSION=notify GPULADDER_RUN_STATE=stopped GPULADDER_DETAIL=$2
    GPULADDER_COST_PER_HOUR=$(cat -- "$1/.gpuladder/stopped-price") && export GPULADDER_COST_PER_HOUR
    . ~/.gpuladder/session.sh && cd "$GPULADDER_CHECKOUT"; . ~/.gpuladder/notify
  ' report_kept_disk "$workspace" "$1" "$work" &>/dev/null
}

# A machine that was stopped for its work is started again by a client, who needs a moment to get in and save it.
awaits_client() {
  [[ -n $was_kept ]] && ((now - booted < LEAST_SECONDS))
}

# `maxCost` pays for no more. That does not hold for a machine that somebody has extended, or started again since.
has_cutoff() {
  ((booted < cutoff && expires < cutoff))
}

# The agent cuts a pause short by writing to the pipe.
pause() {
  local seconds=$tick
  ! has_cutoff || ((cutoff <= now || cutoff - now >= tick)) || seconds=$((cutoff - now))
  as_login bash --norc -c '
    cd && { [[ -p .gpuladder/wake ]] || mkfifo .gpuladder/wake; } && exec <>.gpuladder/wake || exec sleep "$1"
    read -rt "$1"
  ' pause "$seconds" 2>/dev/null &
  wait $!
}

# The grace also follows each boot, so that a resumed machine can be given its new deadline.
overdue() {
  local wait=$grace
  has_cutoff && ((now >= cutoff)) && return 0
  [[ $phase != live && $phase_at_boot != unsaved ]] || wait=$((grace > LEAST_SECONDS ? grace : LEAST_SECONDS))
  ((now >= (expires > booted ? expires : booted) + wait))
}

# Not a machine that was started again after its run was saved: somebody wants that one.
run_is_saved() {
  [[ $phase == saved && $phase_at_boot != saved && -z $keep ]] && ((now >= (postponed_to > lingers_to ? postponed_to : lingers_to)))
}

# The machine was rented for a run that has ended without releasing it, or that has never started.
run_is_over() {
  local wait=$grace
  [[ $phase != live && -z $keep && (-n $phase || $await_run != 0) ]] || return 1
  [[ -n $phase ]] || wait=$await_run
  [[ -z $phase_at_boot ]] || ((now - booted >= LEAST_SECONDS)) || return 1
  ((now - visited >= wait && now >= postponed_to && now >= lingers_to))
}

unused() {
  ((idle > 0 && now - active > idle))
}

# Every rule goes by the time at which the state was last read.
read_clock() {
  printf -v now '%(%s)T' -1
}

read_state() {
  local seen run kept extras terms
  read_clock
  IFS='|' read -r seen run kept extras terms <<<"$(report_and_read)"
  read_clock
  take_terms "$extras" "$terms"
  [[ -z $kept ]] || keep=yes
  if [[ $run =~ ^([a-z]+)\ [^\ ]+\ end\ ?([0-9]*) ]]; then
    phase=${BASH_REMATCH[1]} lingers_to=${BASH_REMATCH[2]:-0}
    [[ $phase == live ]] || starts=0
    ((starts <= MOST_STARTS)) || phase=unsaved
  fi
  [[ $phase == "$phase_at_boot" || $phase_at_boot != saved ]] || phase_at_boot=
  [[ $seen != session && $phase != live ]] || visited=$now
  if [[ $seen == session || $phase == live ]] || ((idle == 0)) || in_use; then active=$now; fi
}

# The one way to an end. $1 tests the reason for it, and $2 is what to do if the guard passes and nothing is left to keep.
gate() {
  local judged=$guard how=$2 passed='' work='' kept='' work_word='' digest
  guard_passes && passed=yes
  holds_work && work=yes
  # Meanwhile the machine may have been extended, given another guard, or put to use.
  read_state
  "$1" && [[ $guard == "$judged" ]] || { reopen_queue; return 0; }
  [[ -n $passed ]] || kept="its guard has failed"
  [[ -z $work ]] || kept="it holds commits or edits that are not saved"
  [[ $phase != live && $phase != unsaved ]] || kept="the results of its run are not saved"
  [[ -z $kept ]] || how=stop
  if [[ $1 == overdue ]] && past_ceiling; then
    end terminate
  elif [[ -z $can_stop && $1 != overdue && -z $passed ]] || { [[ $how == stop ]] && stop_would_lose_work "$passed"; }; then
    # Its only end would be a deletion, which may lose work. So it gets another period.
    active=$now postponed_to=$((active + grace))
    reopen_queue
  else
    digest=$({ [[ $guard == - ]] || base64 -d <<<"$guard"; } | sha256sum)
    if declare -F leave_word >/dev/null; then
      # Whoever deletes it may know nothing of the runs that were handed to it.
      [[ $phase != live && $phase != unsaved ]] || work_word=yes
      leave_word work "${work_word:-${work:-no}}"
      [[ -z $passed || $guard == - ]] || leave_word guard "${digest%% *}"
    fi
    if [[ -n $kept ]]; then
      [[ $reported == "$kept" ]] || report_kept_disk "${kept^}.${disk_warning:+ $disk_warning}"
      reported=$kept
    elif [[ $1 == run_is_saved ]] && { [[ $guard != - ]] || declare -F leave_word >/dev/null; }; then
      agent guard-passed "$digest"
    fi
    end "$how"
  fi
}

main() {
  local now booted active visited counting uses_api agent_pid turn=0 api_state=ok
  local phase='' phase_at_boot='' keep='' starts=0 postponed_to=0 lingers_to=0 was_kept='' reported=''
  declare -F api_works >/dev/null && uses_api=yes api_state=unasked
  read_clock
  booted=$now active=$now visited=$now
  take_terms "$first_extras" "$first_terms"
  count_sessions && counting=yes
  # Before the first call, which may be slow: the bootstrap finds the container's variables through our pid.
  read_state
  phase_at_boot=${phase/live/unsaved}
  reopen_queue
  as_login bash --norc -c 'cd && rm -- "$1/.gpuladder/kept-for-work"' was_kept "$workspace" 2>/dev/null && was_kept=yes
  while :; do
    if [[ ${uses_api-} ]] && [[ $api_state != ok || $((++turn % 30)) == 0 ]]; then
      api_state=unreachable
      api_works && api_state=ok
    fi
    # On a VM's first boot, the login may not have existed yet.
    [[ ${counting-} ]] || { count_sessions && counting=yes; }
    read_state
    ! declare -F each_turn >/dev/null || each_turn
    tend_run
    warn_of_expiry
    if awaits_client; then
      :
    elif overdue; then
      gate overdue terminate
    elif run_is_saved; then
      gate run_is_saved terminate
    elif run_is_over; then
      gate run_is_over stop
    elif unused; then
      gate unused stop
    fi
    pause
  done
}

main </dev/null
