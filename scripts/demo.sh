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
cp "$checkout"/examples/{train.py,gpuladder.yaml} code
rm -rf "$results"
export GPULADDER_PROJECT=$PWD
cd code
git init --quiet

show gpuladder make --to "$results"
show cat "$results/report/sizes.txt"
again=$(show gpuladder make --to "$results")
echo "$again"
[[ $again == *'Nothing to do'* ]]
show gpuladder list
