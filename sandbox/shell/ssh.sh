#!/bin/sh
# OpenSSH finds its config through the password database, not $HOME. A caller's own -F comes later
# and so wins.
config=${HOME:-}/.ssh/config
[ -f "$config" ] || config=/dev/null
exec "$REAL_SSH" -F "$config" "$@"
