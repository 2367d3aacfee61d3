# shellcheck shell=bash
# The Python environment, or the user's own command.
set -euo pipefail
: "${command?}"
cd "$GPULADDER_CHECKOUT"
if [[ -n $command ]]; then
  set +u
  eval "$command"
elif [[ -e uv.lock ]]; then
  uv sync --locked
fi
