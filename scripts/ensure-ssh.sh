#!/usr/bin/env bash
# Gives .venv an OpenSSH client, from conda-forge, where this computer has none.
set -euo pipefail
command -v ssh >/dev/null && exit
conda=$(command -v micromamba || command -v conda) || {
  echo "gpuladder needs OpenSSH's client. Install it (openssh-client on Debian) and run make again." >&2
  exit 1
}
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/gpuladder/openssh
[[ -x $prefix/bin/ssh ]] || "$conda" create -qy -p "$prefix" --override-channels -c conda-forge openssh
ln -sf "$prefix/bin/ssh" "$prefix/bin/ssh-keygen" .venv/bin/
