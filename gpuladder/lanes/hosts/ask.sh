# shellcheck shell=bash disable=SC2154,SC2030,SC2031,SC2034,SC1091
# Answers one question about this host, with the functions of claims.sh. The last line of a whole answer is `done`.
: "${verb:?}" "${functions:?}" "${known_computer?}"
eval "$functions"
# What has been begun is finished, even if the client has gone.
trap '' HUP PIPE

greet() {
  echo "computer $computer"
  echo "home $HOME"
}

size() { echo "size $(nproc) $(awk '/^MemTotal/ { print $2 }' /proc/meminfo)"; }

cards() {
  local program
  [[ -e /proc/self/limits ]] || { echo 'size 0 0' && echo 'lacks Linux' && return; }
  size
  for program in git flock setsid timeout cksum tar; do
    command -v "$program" >/dev/null || echo "lacks $program"
  done
  [[ -d $memory && -w $memory ]] || echo "lacks a $memory that you can write to, for secrets"
  command -v uv >/dev/null || command -v curl >/dev/null || echo 'lacks uv, or curl to install it with'
  if ! command -v nvidia-smi >/dev/null; then
    echo 'card-error it lacks nvidia-smi'
  elif ask_the_driver; then
    judge_cards
  else
    echo "card-error nvidia-smi fails there: ${listing%%$'\n'*}"
  fi
}

report() {
  local started record
  { read -r started record <"$folder/record"; } 2>/dev/null || return 0
  echo "machine ${folder##*-} $state $started $record $folder"
}

# Reports one of this user's claims. It first restarts a dead watchdog, or removes a claim that is half made or ended.
look_at() (
  read_claim "$1" && [[ -O $1 && $at == /*/gpuladder-"${1##*/}" ]] || exit 0
  folder=$at
  # A disk that is not mounted is no sign that a machine has gone.
  [[ -d ${folder%/*}/ ]] || { echo "${folder%/*}, which holds a machine, cannot be read" && exit 1; }
  if [[ $state != held ]] || ! watchdog_lives; then
    # Whoever makes a claim holds the lock until it is whole.
    lock || exit
    read_claim "$1" || exit 0
    [[ $state == making || $state == ending || ! -e $folder/library ]] || { . "$folder/library" && tend; }
    unlock
  fi
  if [[ $state == making || $state == ending || ! -e $folder/library ]]; then
    release ending || exit
  else
    report
  fi
)

# Each of this user's machines. The claim of the one in $folder is written again, if somebody has cleared it away.
look() {
  local file
  if [[ -n $folder && ! -e $claims/${folder##*-} ]]; then
    [[ -d ${folder%/*}/ ]] || { echo "${folder%/*}, which holds the machine, cannot be read" && return 1; }
    [[ ! -O $folder/record ]] || (lock && { [[ -e $claims/${folder##*-} ]] || { state=kept until=0 pid=0 born='' cards='' && write_claim; }; }) || return
  fi
  for file in "$claims"/*; do
    [[ ! -O $file ]] || look_at "$file" || return
  done
}

# Takes the lock, and sets `cards` to $count of the candidates. It says why if it cannot.
choose_cards() {
  local card chosen=()
  listing='' in_use=''
  ((count == 0)) || ask_the_driver || { echo "refused nvidia-smi fails there: ${listing%%$'\n'*}" && return 1; }
  lock || exit
  size
  judge_cards
  for card in $candidates; do
    [[ $free != *" $card "* ]] || chosen+=("$card")
  done
  ((${#chosen[@]} >= count)) || { echo full && return 1; }
  cards=${chosen[*]:0:count}
}

# The claim comes first, so that whatever a kill leaves can be found. It holds no card until its folder is whole.
claim() {
  eval "$library"
  choose_cards || return 0
  state=making pid=0 born=''
  write_claim || { echo "refused $claims cannot be written" && return 0; }
  if make_folder 2>/dev/null && start_watchdog; then
    report
  else
    unlock
    release ending &>/dev/null
    echo "refused $folder could not be made. Check the disk there, and \`hostsFolder\`"
  fi
}

make_folder() {
  mkdir -p "${folder%/*}" && mkdir -m 700 "$folder" && mkdir "$folder/work" && make_own_home "$folder/home" &&
    printf %s "$enter" >"$folder/enter" && printf %s "$start" >"$folder/start" &&
    printf %s "$library" >"$folder/library" && printf '%(%s)T %s\n' -1 "$record" >"$folder/record"
}

resume() {
  local chosen
  . "$folder/library" || return
  choose_cards || return 0
  chosen=$cards
  read_claim "$claims/${folder##*-}" && [[ $state == kept ]] || return 0
  cards=$chosen
  note_a_new_boot && make_own_home "$folder/home" && start_watchdog
}

give_back() { release kept; }

rewrite() { printf %s "$start" >"$folder/start.new" && mv "$folder/start.new" "$folder/start"; }

# An alias may mean another computer on another laptop, and its answers would prove nothing.
read -r computer 2>/dev/null </etc/machine-id
computer=${computer:-$HOSTNAME}
computer=$(cksum <<<"$computer") computer=${computer%% *}
if [[ -n $known_computer && $computer != "$known_computer" ]]; then
  echo "$HOSTNAME is not the computer that this stack knows by that name"
  exit 1
fi
if [[ $verb == release ]]; then release ending; else "$verb"; fi && echo 'done'
