#!/bin/sh
set -eu
folder=${UV_INSTALL_DIR:-${UV_UNMANAGED_INSTALL:-$HOME/.local/bin}}
echo "installing to $folder"
mkdir -p "$folder"
ln -sf "$REAL_UV" "$folder/uv"
echo "everything's installed!"
