#!/usr/bin/env bash
# Installs PACKAGE at VERSION from conda-forge into the cache folder, unless its PROGRAM is there.
set -euo pipefail
package=$1 version=$2 program=$3
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/gpuladder/$package
[[ ! -x $prefix/bin/$program ]] || exit 0
conda=$(command -v micromamba || command -v conda) || {
  echo "Install micromamba or conda, or put $package's $program on PATH." >&2
  exit 1
}
"$conda" create -qy -p "$prefix" --override-channels -c conda-forge "$package=$version"
