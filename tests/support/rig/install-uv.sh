#!/bin/sh
set -eu
target=${UV_INSTALL_DIR:-${UV_UNMANAGED_INSTALL:-$HOME/.local/bin}}
mkdir -p "$target"
cp "@UV@" "$target/uv.$$"
mv "$target/uv.$$" "$target/uv"
