#!/usr/bin/env bash
# Installs SeaweedFS from conda-forge into the cache folder, as the S3 server of the tests.
set -euo pipefail
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/gpuladder/seaweedfs
[[ ! -x $prefix/bin/weed ]] || exit 0
conda=$(command -v micromamba || command -v conda) || {
  echo "Install micromamba or conda, or put SeaweedFS's weed on PATH." >&2
  exit 1
}
"$conda" create -qy -p "$prefix" --override-channels -c conda-forge seaweedfs=4.18
