# shellcheck shell=bash
# Runs one step under its time limit. The step's words go to stderr, with every secret blotted out
# before it can leave the machine; stdout carries only what the step writes to the file $RESULT.
set -euo pipefail
: "${body:?}" "${seconds:?}" "${failure:?}" "${new_masks?}"

# Ends at our own last line rather than at end of input, which a step's background job may hold open.
blot() {
  local LC_ALL=C line mask masks
  mapfile -t masks < <(printf %s "$new_masks" && cat .gpuladder/masks-* 2>/dev/null)
  while IFS= read -r line; do
    [[ $line == "$end "* ]] && return "${line#* }"
    for mask in "${masks[@]}"; do line=${line//"$mask"/[secret]}; done
    # Of a progress bar only its last state is kept, and no line is long: at 64 KB, pulumi-command stops reading.
    line=${line%$'\r'}
    if ((${#line} > 4000)); then
      line=${line: -4000}
      line=...${line#"${line%%[!$'\x80'-$'\xbf']*}"}
    fi
    line=${line##*$'\r'}
    [[ -z $line ]] || printf '%s\n' "$line"
  done
  return 1
}

attempt() {
  local status=0
  # shellcheck disable=SC2016
  printf %s "$body" | timeout -k 10 "$seconds" bash --norc -c 'eval "$(cat)"' 2>&1 || status=$?
  printf '\n%s %s\n' "$end" "$status"
}

main() {
  local status=0 end=gpuladder-end-$RANDOM$RANDOM
  cd
  mkdir -p .gpuladder
  chmod 700 .gpuladder
  export RESULT=$HOME/.gpuladder/result-$$
  trap 'rm -f "$RESULT"' EXIT
  : >"$RESULT"
  attempt | blot >&2 || status=$?
  if ((status)); then
    ((status != 124)) || echo "It ran past its time limit of $seconds s." >&2
    echo "$failure" >&2
    exit "$status"
  fi
  echo "gpuladder-result $(cat "$RESULT")"
}

main </dev/null
