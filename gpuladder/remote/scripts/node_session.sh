# shellcheck shell=bash disable=SC2154
# What a run's own sshd starts for each login from another node. sshd drops the agent's environment, and with it our
# home and our claim to the GPUs, so that comes from a file.
mapfile -d '' saved <"$folder/environment"
for name in TERM SSH_TTY SSH_CLIENT SSH_CONNECTION; do
  [[ -z ${!name-} ]] || saved+=("$name=${!name}")
done
line=${SSH_ORIGINAL_COMMAND:-exec bash}
# By `export`, since a process list would show the arguments of `env`.
mapfile -t names < <(compgen -e)
unset "${names[@]}" 2>/dev/null
for entry in "${saved[@]}"; do export "${entry?}" 2>/dev/null; done
cd -- "$working_folder" 2>/dev/null || cd || exit
# An image may have no sftp-server, and has the same files.
[[ -z $sftp || ${line% } != internal-sftp ]] || exec "$sftp"
GPULADDER_SESSION=run exec ${in_image:+"$in_image"} bash --norc "$folder/session" "$line"
