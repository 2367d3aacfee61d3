# shellcheck shell=bash
# The user's last word before a deletion.
set -euo pipefail
: "${command:?}"
cd "$GPULADDER_CHECKOUT"
set +u
eval "$command"
