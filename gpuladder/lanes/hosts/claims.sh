# shellcheck shell=bash disable=SC2154
# Claims on a host's GPUs. They are a stored format, which every user's and every release's gpuladder reads.
#
# Each claim is one file in a folder that all users share and that outlives a reboot. It has three lines:
#   1 STATE UNTIL PID BORN    STATE is making, held, kept (no cards, only files) or ending; the rest is the watchdog
#   CARD...                   by UUID
#   FOLDER                    the machine's own, which only its user can read
# A claim holds its cards while its watchdog lives, and in any case until UNTIL, so across a reboot too. After that it
# is passed over: nobody has to remove another user's file, or end another user's process.
claims=${GPULADDER_CLAIMS:-/var/tmp/gpuladder-claims}
memory=${GPULADDER_MEMORY:-/dev/shm}

# The kernel frees the lock when its holder dies, however it dies.
lock() {
  [[ -d $claims ]] || mkdir -m 1777 "$claims" 2>/dev/null
  { exec 9<"$claims" && flock -w 60 9; } || { echo "$claims could not be locked" && return 1; }
}

unlock() { exec 9<&-; }

# Tells a process from a later one with the same id, also after a reboot.
birth_of() {
  local stat boot
  born_now=
  { read -r stat <"/proc/$1/stat" && read -r boot </proc/sys/kernel/random/boot_id; } 2>/dev/null || return
  read -ra stat <<<"${stat##*) }"
  [[ ${stat[0]} == Z ]] || born_now=$boot/${stat[19]}
}

watchdog_lives() { birth_of "$pid" && [[ $born_now == "$born" ]]; }

# Sets state, until, pid, born, cards and at. Another user may have written anything.
read_claim() {
  [[ -f $1 && ! -L $1 ]] && { read -rn 200 _ state until pid born && read -rn 2000 cards && IFS= read -rn 4096 at; } 2>/dev/null <"$1" &&
    [[ $until =~ ^[0-9]{1,12}$ && $pid =~ ^[0-9]{1,9}$ ]]
}

write_claim() {
  local draft=$claims/.$UID.${folder##*-}
  printf '1 %s %s %s %s\n%s\n%s\n' "$state" "$until" "$pid" "$born" "$cards" "$folder" >"$draft" && chmod 644 "$draft" &&
    mv -fT "$draft" "$claims/${folder##*-}"
}

holds_its_cards() {
  local now
  printf -v now '%(%s)T' -1
  [[ $state == held || $state == ending ]] && { ((now < until)) || watchdog_lives; }
}

# Sets `claimed` to the cards of every claim but that of $folder.
find_claimed() {
  local file state until pid born cards at
  claimed=' '
  for file in "$claims"/*; do
    if read_claim "$file" && [[ $at != "${folder-}" ]] && holds_its_cards; then claimed+="$cards "; fi
  done
}

# Sets `listing` to a line for each card, and `in_use` to the UUIDs of those that a process computes on.
ask_the_driver() {
  in_use=
  listing=$(timeout 25 nvidia-smi --query-gpu=uuid,memory.total,memory.used,name --format=csv,noheader,nounits 2>&1) || return
  in_use=$(timeout 25 nvidia-smi --query-compute-apps=gpu_uuid --format=csv,noheader 2>/dev/null)
  return 0
}

# Prints each card, and sets `free` to those that can be had. One whose memory cannot be read counts as busy.
judge_cards() {
  local uuid total used name verdict
  find_claimed
  free=' '
  while IFS=, read -r uuid total used name; do
    [[ $uuid == GPU-* ]] || continue
    total=${total// /} used=${used// /} verdict=free
    [[ $in_use != *"$uuid"* && $used =~ ^[0-9]+$ && $used -le ${busy_mib:?} ]] || verdict=busy
    [[ $claimed != *" $uuid "* ]] || verdict=claimed
    [[ $verdict != free ]] || free+="$uuid "
    echo "card $uuid $verdict $total ${name# }"
  done <<<"$listing"
}

# Gives this shell and its descendants the machine's home and cards.
become_the_machine() {
  use_own_home "$folder/home"
  export CUDA_DEVICE_ORDER=PCI_BUS_ID CUDA_VISIBLE_DEVICES
  read -r CUDA_VISIBLE_DEVICES <"$folder/indexes"
  [[ -z ${cache-} ]] || export GPULADDER_REPOSITORIES=$cache/repositories
  cd "$HOME" || return
}

# A card's index can change with a reboot. One that is missing goes by its UUID, so that no other is taken for it.
write_indexes() {
  local card known indexes=
  [[ -z $cards ]] || known=$(timeout 25 nvidia-smi --query-gpu=index,uuid --format=csv,noheader,nounits 2>/dev/null)
  for card in $cards; do
    if [[ $known =~ ([0-9]+),\ *"$card" ]]; then indexes+=,${BASH_REMATCH[1]}; else indexes+=,$card; fi
  done
  echo "${indexes#,}" >"$folder/indexes"
}

# The functions below act on the user's own machine in $folder. Except for `release`, the caller holds the lock and has
# called read_claim.

# Its secrets lie in memory, so that they do not outlive a reboot. After one, another user may have taken that name.
has_secrets_folder() {
  secrets_folder=$(readlink "$folder/home/.gpuladder/secrets") && [[ -d $secrets_folder && ! -L $secrets_folder && -O $secrets_folder ]]
}

# A machine that has lost its secrets counts as restarted, so that its bootstrap and its agent bring them again.
make_secrets_folder() {
  local secrets_folder ours=$folder/home/.gpuladder
  has_secrets_folder && return
  if [[ -n $secrets_folder ]]; then echo lost >"$ours/credentials-digest" && note_a_new_boot || return; fi
  secrets_folder=$(mktemp -u -p "$memory" "${folder##*/}.XXXXXXXX") && ln -sfn "$secrets_folder" "$ours/secrets" &&
    ln -sfn secrets/runs "$ours/runs" && mkdir -m 700 "$secrets_folder" "$secrets_folder/runs"
}

note_a_new_boot() {
  local started record now
  printf -v now '%(%s)T' -1
  read -r started record <"$folder/record" && echo "$((now > started ? now : started + 1)) $record" >"$folder/record.new" &&
    mv "$folder/record.new" "$folder/record"
}

remove_home() {
  local secrets_folder
  ! has_secrets_folder || remove_folder "$secrets_folder"
  remove_folder "$folder/home"
}

start_watchdog() {
  local pids other
  make_secrets_folder && write_indexes && echo "$cards" >"$folder/cards" || return
  # A supervisor that has outlived its watchdog would keep the next one's from starting.
  find_processes "$folder/home"
  for other in "${pids[@]}"; do
    ! grep -qszxF supervise "/proc/$other/cmdline" || ! grep -qszxF "$folder/work" "/proc/$other/cmdline" || kill -KILL "$other"
  done
  state=held pid=0 && write_claim || return
  (
    trap - HUP PIPE
    become_the_machine && exec setsid bash --norc "$folder/start"
  ) </dev/null &>/dev/null 9<&- &
  pid=$!
  birth_of "$pid"
  born=$born_now
  write_claim
}

# `extend` writes the workspace's terms file, and a watchdog that has died has not copied that expiry to the claim.
read_extension() {
  local expires grace
  { read -r _ expires grace _ <"$folder/work/.gpuladder/terms"; } 2>/dev/null || return 0
  [[ ! "$expires $grace" =~ ^[0-9]+\ [0-9]+$ ]] || until=$((expires + grace > until ? expires + grace : until))
}

# Restarts a watchdog that has died, as in a reboot. It ends no work: a claim that has run out only loses its cards.
tend() {
  local card pids
  if [[ $state == held ]] && ! watchdog_lives; then
    read_extension
    find_claimed
    for card in $cards; do
      [[ $claimed != *" $card "* ]] || until=0
    done
    if holds_its_cards; then
      start_watchdog
      return
    fi
    state=kept cards='' && write_claim
  fi
  if [[ $state == kept && -e $folder/home ]] && find_processes "$folder/home" && ((${#pids[@]} == 0)); then
    remove_home
  fi
}

# Ends the machine's processes, removes its secrets and frees its cards. $1 is `kept` to leave its files, else `ending`.
release() {
  local state until pid born cards at
  lock || return
  read_claim "$claims/${folder##*-}" || state=kept until=0 pid=0 born='' cards=''
  # From here on nothing starts its watchdog again. If we die, the next look at the host goes on with an ending.
  if [[ $1 == ending ]]; then state=ending && write_claim; fi
  unlock
  end_processes "$folder/home" 5
  cd / && remove_home
  lock || return
  [[ $state == ending ]] || ! read_claim "$claims/${folder##*-}" || [[ $state == ending ]] || state=kept
  cards='' && write_claim
  unlock
  [[ $state != ending ]] || { remove_folder "$folder" && rm -f "$claims/${folder##*-}" "$claims/.$UID.${folder##*-}"; }
}
