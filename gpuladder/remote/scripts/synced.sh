# shellcheck shell=bash
# What `gpuladder sync` has left in the repository in the current folder.

# The tree of the last sync, unless HEAD has moved since.
synced_tree() {
  [[ $(git config gpuladder.syncedHead) == "at $(git rev-parse --quiet --verify HEAD)" ]] &&
    git rev-parse --quiet --verify refs/gpuladder/synced
}

# Runs git with an index of our own. The real one stays as the user has it, with the synced edits not staged.
sync_git() { GIT_INDEX_FILE=$(git rev-parse --git-path gpuladder-index) git "$@"; }

# Takes the synced edits back, for a checkout of another commit. git refuses if one has been edited again here.
undo_sync() {
  local tree
  tree=$(synced_tree) || return 0
  sync_git update-index -q --refresh || true
  sync_git read-tree -m -u "$tree" HEAD || return
  git config --unset gpuladder.syncedHead
  git update-index -q --refresh || true
}
