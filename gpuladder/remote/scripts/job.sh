# shellcheck shell=bash
# A job on a cluster. It makes a home of its own, so that the user's shared dotfiles are never touched,
# and then is the watchdog. The home, which holds the secrets, ends with the job; the checkout stays.
: "${workspace:?}" "${public_key:?}" "${watchdog:?}" "${job_id_variable:?}" "${scheduler_variables:?}"
set -eu
export HOME=$workspace/.home-${!job_id_variable}
trap 'rm -rf "$HOME"' EXIT
trap exit TERM
trap : USR1
mkdir -m 700 "$HOME" "$HOME/.gpuladder"
# An earlier job of this stack had the same workspace.
rm -f "$workspace"/.gpuladder/{terms,terms-extras,run-phase,run-keep}
echo "$public_key" >"$HOME/.gpuladder/authorized_keys"
echo "$scheduler_variables" >"$HOME/.gpuladder/scheduler_variables"

# `ssh epm-issue-N` runs this inside the allocation, over the login's connection. It opens no port.
cat >"$HOME/.gpuladder/sshd" <<'SSHD'
#!/bin/bash
cd ~/.gpuladder || exit
[[ -e host_key ]] || flock . sh -c '[ -e host_key ] || ssh-keygen -q -t ed25519 -N "" -f host_key'
# sshd drops the environment, and with it the job's claim to its GPUs.
kept=
for name in HOME PATH CUDA_VISIBLE_DEVICES $(<scheduler_variables); do
  [[ -n ${!name-} ]] && kept+=" \"$name=${!name}\""
done
exec "$(PATH=$PATH:/usr/sbin command -v sshd)" -i -f /dev/null -h "$PWD/host_key" \
  -o "AuthorizedKeysFile \"$PWD/authorized_keys\"" -o AuthenticationMethods=publickey -o StrictModes=no \
  -o UsePAM=no -o PermitUserRC=no -o PrintLastLog=no -o "Subsystem sftp internal-sftp" -o "SetEnv$kept"
SSHD
chmod +x "$HOME/.gpuladder/sshd"
echo '. ~/.bashrc' >"$HOME/.profile"
touch "$HOME/.bashrc" "$HOME/.gpuladder/started"

set +eu
eval "$watchdog"
