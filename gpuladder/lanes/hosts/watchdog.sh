# shellcheck shell=bash disable=SC1091,SC2154,SC2034
# The hosts part of the watchdog. The host is borrowed, so an end is only ever that of our claim.
. "${folder:?}/library"

# Where a cloud would stop a machine and keep its disk, this gives back the cards and keeps the files.
end() {
  if [[ $1 == terminate ]]; then release ending; else release kept; fi && exit 0
}

# Copies an extended expiry to the claim, where other users see it. It also writes the claim again if somebody has cleared it away.
each_turn() {
  local state until pid born cards at due=$((expires + grace))
  # logind may empty a user's shared memory at a logout.
  [[ ! -L $folder/home/.gpuladder/secrets ]] || has_secrets_folder || { lock && make_secrets_folder; unlock; }
  if ! read_claim "$claims/${folder##*-}" || [[ $until != "$due" || $pid != "$$" ]]; then
    lock || return
    read_claim "$claims/${folder##*-}" || state=held pid=0
    # Another was started, by somebody who had not heard of this one yet.
    [[ $pid == "$$" ]] || ! watchdog_lives || exit 0
    birth_of $$
    read -r cards <"$folder/cards"
    [[ $state == ending || ! -e $folder/record ]] || { state=held until=$due pid=$$ born=$born_now && write_claim; }
    unlock
  fi
}
