# shellcheck shell=sh disable=SC1091
# /etc/profile has just reset PATH, which would expose this computer's own sudo and shutdown.
PATH=$MACHINE_PATH

if [ -n "${BASH_VERSION:-}" ] && [ -f "$HOME/.bashrc" ]; then
  . "$HOME/.bashrc"
fi

if [ -d "$HOME/.local/bin" ]; then
  PATH="$HOME/.local/bin:$PATH"
fi
