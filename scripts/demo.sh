#!/usr/bin/env bash
# Runs inside the sandbox, where GCP is exhausted and teammates burn $2,720 an hour on RunPod.
set -euo pipefail

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

show pulumi stack init issue-156
show pulumi config set intent capture-7b
show pulumi up --yes --suppress-outputs
show gpuladder list
read -ra ssh <<<"$(pulumi stack output ssh)"
show "${ssh[@]}" 'nvidia-smi -L && uv run python train.py'
show pulumi destroy --yes --skip-preview --suppress-outputs
show gpuladder list
