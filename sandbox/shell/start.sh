#!/bin/sh
# The start command of RunPod's images: sshd only when there is a key, then the container's variables for
# interactive shells, then stay alive.
if [ -n "${PUBLIC_KEY:-}" ]; then
  mkdir -p "$MACHINE/home/.ssh"
  printf '%s\n' "$PUBLIC_KEY" >>"$MACHINE/home/.ssh/authorized_keys"
  echo sshd >"$MACHINE/signals"
fi
mkdir -p "$MACHINE/etc"
env | sed -n '/^PUBLIC_KEY=/d; s/^\([A-Z_][A-Z0-9_]*\)=\(.*\)/export \1="\2"/p' >"$MACHINE/etc/rp_environment"
grep -q 'source /etc/rp_environment' "$MACHINE/home/.bashrc" ||
  echo "source $MACHINE/etc/rp_environment" >>"$MACHINE/home/.bashrc"
while :; do sleep 3600; done
