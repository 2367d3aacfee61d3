#!/bin/bash
# `ssh epm-issue-N` runs this on a borrowed computer, over the user's own login. It opens no port.
# sshd drops the environment, and with it our claim to the GPUs, so it runs this file again to start each session.
cd "${0%/*}" || exit

if [[ ${1-} == session ]]; then
  saved=()
  while IFS= read -rd '' entry; do
    case ${entry%%=*} in
      TERM | SSH_TTY | SSH_ORIGINAL_COMMAND | GPULADDER_SESSION | GPULADDER_STEP) ;;
      *) saved+=("$entry") ;;
    esac
  done <environment
  for name in TERM SSH_TTY SSH_AUTH_SOCK; do
    [[ -z ${!name-} ]] || saved+=("$name=${!name}")
  done
  cd .. || exit
  [[ -n ${SSH_ORIGINAL_COMMAND-} ]] || exec env -i "${saved[@]}" bash -i
  exec env -i "${saved[@]}" bash -c ". ~/.bashrc"$'\n'"$SSH_ORIGINAL_COMMAND"
fi

sshd=$(PATH=$PATH:/usr/sbin:/usr/local/sbin command -v sshd) || {
  echo "gpuladder: $HOSTNAME has no sshd program, which \`gpuladder ssh\` needs there." >&2
  exit 127
}
sftp=$(PATH=/usr/lib/openssh:/usr/libexec/openssh:/usr/lib/ssh:/usr/libexec/ssh:/usr/libexec:${sshd%/*}/../libexec:$PATH command -v sftp-server)
[[ -e host_key ]] || { ssh-keygen -q -t ed25519 -N '' -f "host_key.$$" && ln "host_key.$$" host_key 2>/dev/null; }
env -0 >"environment.$$" && mv "environment.$$" environment
# The login's start-up files may have left a line unfinished.
echo
# The user's own shell starts the session. With this HOME it finds no file to read first.
exec "$sshd" -i -f /dev/null -h "$PWD/host_key" -o "AuthorizedKeysFile \"${PWD//%/%%}/authorized_keys\"" \
  -o AuthenticationMethods=publickey -o StrictModes=no -o UsePAM=no -o PermitUserRC=no -o PrintLastLog=no \
  -o "Subsystem sftp ${sftp:-sftp-server}" -o "SetEnv \"HOME=$PWD\"" -o 'ForceCommand exec ~/sshd session'
