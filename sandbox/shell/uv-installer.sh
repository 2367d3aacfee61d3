#!/bin/sh
set -eu
if [ -e "$HOME/../broken" ]; then
  echo "uv: Input/output error" >&2
  exit 1
fi
folder=${UV_INSTALL_DIR:-${UV_UNMANAGED_INSTALL:-$HOME/.local/bin}}
echo "installing to $folder"
mkdir -p "$folder"
ln -sf "$REAL_UV" "$folder/uv"
echo "everything's installed!"
