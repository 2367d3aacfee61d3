#!/usr/bin/env bash
# Checks the reaper's systemd units and GitHub workflow with their own linters.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/conda-install.sh actionlint 1.7 actionlint
"${XDG_CACHE_HOME:-$HOME/.cache}/gpuladder/actionlint/bin/actionlint" -shellcheck .venv/bin/shellcheck examples/reap.yml

# The service names a program in its user's home, which systemd looks for.
home=$(mktemp -d)
trap 'rm -rf "$home"' EXIT
mkdir -p "$home/.local/bin"
ln -s "$PWD/.venv/bin/gpuladder" "$home/.local/bin"
# It exits 0 after a warning, such as that of a key that it does not know.
if ! said=$(HOME=$home XDG_RUNTIME_DIR=$home systemd-analyze --user verify examples/gpuladder-reap.{service,timer} 2>&1) ||
  [[ $said == *gpuladder-reap* ]]; then
  echo "$said" >&2
  exit 1
fi
