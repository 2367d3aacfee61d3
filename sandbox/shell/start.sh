#!/bin/sh
# The start command of RunPod's images: sshd only when there is a key, then stay alive.
if [ -n "${PUBLIC_KEY:-}" ]; then
  mkdir -p "$MACHINE/home/.ssh"
  printf '%s\n' "$PUBLIC_KEY" >>"$MACHINE/home/.ssh/authorized_keys"
  echo sshd >"$MACHINE/signals"
fi
while :; do sleep 3600; done
