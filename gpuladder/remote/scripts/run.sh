# shellcheck shell=bash
# Runs one step under its time limit, with its output in a log on the machine. Pulumi saves all that we print, so
# stderr carries only some progress and the end of that log, with every secret blotted out. stdout carries only
# what the step writes to the files $RESULT and $NOTES.
set -euo pipefail
: "${step:?}" "${body:?}" "${seconds:?}" "${failure:?}" "${new_masks?}"

READ_BYTES=$((1 << 20))
LOG_BYTES=$((64 << 20))
LINE_BYTES=4000
TAIL_BYTES=16384

# Pulumi takes nothing but UTF-8. This keeps each well-formed character, and drops every other byte above ASCII.
valid_utf8() {
  local more=$'[\x80-\xbf]'
  local two=$'[\xc2-\xdf]' three=$'\xe0[\xa0-\xbf]|\xed[\x80-\x9f]|[\xe1-\xec\xee\xef]'$more
  local four=$'\xf0[\x90-\xbf]|\xf4[\x80-\x8f]|[\xf1-\xf3]'$more
  LC_ALL=C sed -E "s/(($two|$three|($four)$more)$more)|"$'[\x80-\xff]'"/\\1/g"
}

# The last $1 lines of stdin, each as its last state if it is a progress bar. Lines are shortened before they are
# masked, which bounds the work. A cut may fall inside a secret, so a margin beside each cut is thrown away.
last_lines() (
  export LC_ALL=C
  mapfile -t masks < <(printf %s "$new_masks" && cat .gpuladder/masks-* 2>/dev/null)
  margin=0
  for mask in "${masks[@]}"; do margin=$((2 * ${#mask} > margin ? 2 * ${#mask} : margin)); done
  tr -d '\0' | awk -v most=$((LINE_BYTES + margin)) -v cut="$(($(wc -c <"$log") > READ_BYTES))" '{
    sub(/\r+$/, "")
    states = split($0, state, "\r")
    line = state[states]
    if (length(line) > most) print "-" substr(line, length(line) - most + 1)
    else if (line != "") print (cut && NR == 1 && states == 1 ? "-" : "+") line
  }' | tail -n "$1" | while IFS= read -r line; do
    whole=${line:0:1} line=${line:1}
    for mask in "${masks[@]}"; do line=${line//"$mask"/[secret]}; done
    [[ $whole == + ]] || line=${line:margin}
    ((${#line} <= LINE_BYTES)) || whole=- line=${line: -LINE_BYTES}
    [[ $whole == + ]] || line=...$line
    printf '%s\n' "$line"
  done
)

# Says now and then, ever more rarely, what the step is doing, and keeps its log from filling the disk.
watch() {
  local due=5 latest
  trap '' PIPE
  while sleep 1 >/dev/null 2>&1; do
    if (($(wc -c <"$log") > LOG_BYTES)); then
      tail -c $((2 * READ_BYTES)) "$log" >"$log.end" && cat "$log.end" >"$log" && rm "$log.end"
    fi
    ((SECONDS >= due)) || continue
    due=$((SECONDS + 5 + SECONDS / 10))
    # An unfinished line may end in half a secret.
    latest=$({ tail -c "$READ_BYTES" "$log" && echo; } | tr '\r' '\n' | sed '$d' | last_lines 1 | tail -c 200 | valid_utf8)
    # With nobody listening any more, the step must not run on beside the next attempt at it.
    echo "[$SECONDS s] $latest" >&2 || { kill "$1" && return; }
  done
}

main() {
  local status=0 folder=$HOME/.gpuladder/logs pid watcher
  cd
  mkdir -p "$folder"
  chmod 700 .gpuladder
  # A guard must still run when the disk is full.
  { head -c 65536 /dev/zero >"$folder/room"; } 2>/dev/null || folder=/dev/shm
  log=$(mktemp "$folder/$step.XXXXXX")
  trap 'rm -f "$log" "$log".* ~/.gpuladder/logs/room' EXIT
  touch "$log.result" "$log.notes"

  # shellcheck disable=SC2016
  printf %s "$body" | RESULT=$log.result NOTES=$log.notes GPULADDER_STEP=1 \
    timeout -k 3 "$seconds" bash --norc -c 'eval "$(cat)"' >>"$log" 2>&1 &
  pid=$!
  (set +e && watch "$pid") >/dev/null &
  watcher=$!
  wait "$pid" 2>/dev/null || status=$?
  kill "$watcher" 2>/dev/null || true

  [[ ! -s $log ]] || tail -c "$READ_BYTES" "$log" | last_lines 200 | tail -c "$TAIL_BYTES" | valid_utf8 >&2
  [[ $folder == /dev/shm ]] || ln -f "$log" "$folder/$step.log" || true
  if ((status)); then
    ((SECONDS < seconds)) || echo "It ran past its time limit of $seconds s." >&2
    echo "$failure" >&2
    exit "$status"
  fi
  [[ ! -s $log.notes ]] || { echo && cat "$log.notes"; } | last_lines 10 | sed 's/^/gpuladder-note /' | valid_utf8
  echo "gpuladder-result $(<"$log.result")"
}

main </dev/null
