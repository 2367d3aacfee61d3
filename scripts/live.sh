#!/usr/bin/env bash
# One short up, ssh and destroy on the real accounts of this environment, after showing the price and getting a yes.
# With LANES="aws vast", it does that on each of those lanes in turn.
set -euo pipefail
name=${LIVE_STACK:-issue-1-live}

# Its arguments are more flags.
try_one() (
  flags=("$name" --intent eval --ttl-days 0.03 "$@")
  # The run ends by deleting the stack's machine, which must therefore be its own.
  stacks=$(pulumi stack ls --json) || {
    echo "Pulumi could not list the stacks, so $name may be in use. Nothing was rented." >&2
    exit 1
  }
  if [[ $stacks == *"\"$name\""* ]]; then
    echo "The stack $name exists already. Destroy and remove it, or set LIVE_STACK." >&2
    exit 1
  fi
  gpuladder provision "${flags[@]}" --dry-run
  read -rp "Rent the first of these that has capacity, for a few minutes, with real money? Type yes: " answer || answer=
  [[ $answer == yes ]] || {
    echo "Nothing was rented." >&2
    exit 1
  }
  trap 'gpuladder terminate "$name" --yes --skip-guard && pulumi stack rm --yes "$name"' EXIT
  # With several lanes, stdin still holds the answers to the later questions.
  gpuladder provision "${flags[@]}" </dev/null
  gpuladder ssh "$name" -- nvidia-smi -L </dev/null
)

IFS=', ' read -ra lanes <<<"${LANES-}"
if ((${#lanes[@]} == 0)); then
  try_one
  exit
fi
for lane in "${lanes[@]}"; do
  try_one --set "lanes=$lane"
done
