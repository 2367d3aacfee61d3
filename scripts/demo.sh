#!/usr/bin/env bash
# Runs inside the sandbox, where GCP is exhausted and teammates burn $2,720 an hour on RunPod.
set -euo pipefail
checkout=$1
results=$checkout/results/demo

show() {
  printf '\n$ %s\n' "$*"
  "$@"
}

mkdir code
cp "$checkout/examples/train.py" code
rm -rf "$results"

show pulumi stack init issue-156
show pulumi config set repoAuth upload
show pulumi config set uploadFrom code
show gpuladder run 156 --intent capture-7b --output out --to "$results" -- python3 train.py
show gpuladder list
show wc -c "$results/out/weights.json"
