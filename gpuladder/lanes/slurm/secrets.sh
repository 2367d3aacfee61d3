# shellcheck shell=bash disable=SC2154
# Keeps a job's secrets in its node's memory, so that a crash of the node does not leave them in the scratch folder.
# The job's home links to that folder, and the bootstrap and the agent write through the links.

has_secrets_folder() { [[ -d ${secrets_folder-} && ! -L $secrets_folder && -O $secrets_folder ]]; }

# Fails where the node has no such memory that the user can write to.
make_secrets_folder() {
  secrets_folder=$(mktemp -d -p "${GPULADDER_MEMORY:-/dev/shm}" "gpuladder-job-$SLURM_JOB_ID.XXXXXXXX" 2>/dev/null) &&
    mkdir -m 700 "$secrets_folder/runs" && ln -sfn "$secrets_folder" "$home/.gpuladder/secrets" &&
    ln -sfn secrets/runs "$home/.gpuladder/runs"
}

remove_secrets_folder() { ! has_secrets_folder || remove_folder "$secrets_folder"; }

# logind empties a user's shared memory when they log out of the node, and so may the epilog of another job of theirs.
# So this shell keeps a copy in a variable, and puts it back.
copy_or_restore_secrets() {
  local packed
  packed=$(has_secrets_folder && tar -C "$secrets_folder" --format=posix -cf - . 2>/dev/null | base64)
  if has_secrets_folder; then
    copy_of_secrets=$packed
  elif make_secrets_folder; then
    printf %s "${copy_of_secrets-}" | base64 -d | tar -C "$secrets_folder" -xpf - 2>/dev/null
    # The copy may be one turn old, so the next run is to bring the .env and the git key again.
    echo lost >"$home/.gpuladder/credentials-digest"
  fi
}
