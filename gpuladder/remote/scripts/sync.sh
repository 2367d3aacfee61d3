# shellcheck shell=bash disable=SC1090
# Makes the checkout equal to a snapshot. It says which objects it has, reads the bundle from stdin, and changes no file
# unless no repository in the bundle has an edit of its own in the way.
: "${paths?}" "${force?}" "${for_a_run?}"
# The agent gives a bundle that it has unpacked, whose objects are in the pool or in the machine's first checkout.
: "${unpacked=}" "${pool=}" "${first_checkout=}"
MOST_NAMED=10
[[ -e ~/.gpuladder/session.sh ]] || { echo "It has not been bootstrapped." >&2 && exit 1; }
. ~/.gpuladder/session.sh
set -eo pipefail
export GIT_LITERAL_PATHSPECS=1 GIT_TERMINAL_PROMPT=0
mkdir -p "$GPULADDER_CHECKOUT"

say_what_it_has() {
  local number=0 path
  eval "set -- $paths"
  for path; do
    (
      cd "$GPULADDER_CHECKOUT/$path" && [[ -e .git ]] || exit
      [[ -n $for_a_run ]] || synced_tree
      [[ -n $for_a_run ]] || git rev-list --max-count=30 HEAD
      git rev-list --max-count=30 "$(git config gpuladder.commit)"
    ) 2>/dev/null | sed "s/^/gpuladder-has $number /" || true
    number=$((number + 1))
  done
}

# Goes to the repository of the part in the folder $1, and sets commit, branch, tree, head and old.
open_part() {
  local path
  { IFS= read -rd '' path && read -rd '' commit && read -rd '' branch && read -rd '' tree; } <"$1/about"
  prefix=${path#.}/ prefix=${prefix#/}
  mkdir -p "$GPULADDER_CHECKOUT/$path"
  cd "$GPULADDER_CHECKOUT/$path"
  [[ -e .git ]] || git -c init.defaultBranch=main init --quiet
  [[ -z $pool ]] || borrow_objects "$pool" "$([[ ! -e $first_checkout/$path/.git ]] || git -C "$first_checkout/$path" rev-parse --absolute-git-dir)"
  head=$(git rev-parse --quiet --verify HEAD) || true
  old=$(synced_tree) || old=${head:-$(git mktree </dev/null)}
}

# From each of these git folders that is there, and is not this repository's own.
borrow_objects() {
  local own lender
  own=$(git rev-parse --absolute-git-dir)
  for lender; do
    [[ -n $lender && ! $lender -ef $own ]] || continue
    grep -qsxF -- "$lender/objects" "$own/objects/info/alternates" || echo "$lender/objects" >>"$own/objects/info/alternates"
    if [[ -d $lender/lfs/objects ]]; then
      require_lfs
      mkdir -p "$own/lfs"
      cp -Rlf "$lender/lfs/objects" "$own/lfs/" 2>/dev/null || cp -Ru "$lender/lfs/objects" "$own/lfs/"
    fi
  done
}

require_lfs() {
  git lfs install --skip-repo >/dev/null || { echo "The checkout has files in Git LFS, and the machine has no git-lfs." >&2 && exit 1; }
}

# Whether the commit $1 is not here yet, or is here without its history.
lacks_history() {
  local parent
  git cat-file -e "$1" 2>/dev/null || return 0
  parent=$(git cat-file commit "$1" | sed -n '2s/^parent //p')
  [[ -n $parent ]] && ! git cat-file -e "$parent" 2>/dev/null
}

# A rerun's commit comes without its history, which a later run may bring.
mark_where_history_ends() {
  local id ends=() own
  own=$(git rev-parse --git-path shallow)
  [[ -e $1/shallow || -e $own ]] || return 0
  while read -r id; do
    if lacks_history "$id"; then ends+=("$id"); fi
  done < <(cat "$1/shallow" "$own" 2>/dev/null | sort -u)
  if ((${#ends[@]})); then printf '%s\n' "${ends[@]}" >"$own"; else rm -f "$own"; fi
}

take_objects() {
  mark_where_history_ends "$1"
  [[ -z $pool ]] || return 0
  if [[ -d $1/lfs ]]; then
    require_lfs
    cp -R "$1/lfs" "$(git rev-parse --git-common-dir)/"
  fi
  # Many small packs would slow git down.
  if (($(wc -c <"$1/pack") < 100000)); then git unpack-objects -q; else git index-pack --stdin >/dev/null; fi <"$1/pack"
}

edited() {
  echo "gpuladder-edited $prefix${1//$'\n'/ }"
  ((++edits < MOST_NAMED)) || exit 1
}

# Whether replacing the path $1 would lose something that neither git nor the snapshot has.
is_only_here() {
  local id
  if [[ -L $1 ]]; then
    id=$(readlink -n -- "$1" | git hash-object --stdin)
  elif [[ -d $1 ]]; then
    [[ -n $(sync_git ls-files --others -- "$1") ]]
    return
  else
    [[ -e $1 ]] && id=$(git hash-object -- "$1") || return 1
  fi
  [[ $id != "$(git rev-parse --quiet --verify "$tree:$1")" && $id != "$(git rev-parse --quiet --verify "HEAD:$1")" ]]
}

# Whether the commit $1 was made on this machine, and is not part of the snapshot.
is_own_commit() {
  [[ -n $1 && -n $commit && $1 != "$commit" && $1 != "$(git config gpuladder.commit)" ]] &&
    [[ "at $1" != "$(git config gpuladder.syncedHead)" && -z $(git for-each-ref --contains "$1" refs/remotes refs/uploaded refs/gpuladder/sent) ]] &&
    ! git merge-base --is-ancestor "$1" "$commit"
}

find_edits() {
  local name above
  if is_own_commit "$head"; then edited "the commit ${head:0:12}"; fi
  while IFS= read -rd '' name; do
    if is_only_here "$name"; then edited "$name"; fi
  done <"$1/differing"
  while IFS= read -rd '' name; do
    above=$name
    # A file of the machine's own may stand where a new file's folder is to be.
    while [[ $above == */* && ! -e $above && ! -L $above ]]; do above=${above%/*}; done
    if [[ $above == "$name" ]]; then
      if is_only_here "$name"; then edited "$name"; fi
    elif [[ -L $above || -f $above ]] && ! git cat-file -e "$old:$above" 2>/dev/null; then
      edited "$above"
    fi
  done < <(git diff-tree -r -z --name-only --diff-filter=A --ignore-submodules "$old" "$tree")
}

# git would leave the folder of a submodule that the snapshot has dropped, with code in it that the user does not see.
set_dropped_submodules_aside() {
  local modes path
  while IFS= read -rd '' modes && IFS= read -rd '' path; do
    [[ $modes == :160000* && $modes != ':160000 160000'* && -e $path/.git ]] || continue
    if [[ -z $force ]] && (cd "./$path" && has_work_of_its_own); then
      edited "$path"
    else
      mv -- "$path" "$(mktemp -d "$GPULADDER_WORKSPACE/old-submodule-XXXXXX")/"
    fi
  done < <(git diff-tree -r -z "$old" "$tree")
}

has_work_of_its_own() {
  [[ -n $(git status --porcelain) ]] && return
  [[ $(git rev-parse HEAD) != "$(git config gpuladder.commit)" && "at $(git rev-parse HEAD)" != "$(git config gpuladder.syncedHead)" ]]
}

look() {
  local index
  take_objects "$1"
  [[ -z $for_a_run ]] || set_dropped_submodules_aside
  index=$(git rev-parse --git-path gpuladder-index)
  [[ -e $index || -z $head ]] || cp -p "$(git rev-parse --git-path index)" "$index"
  rm -f "$index.lock"
  GIT_INDEX_FILE=$index git read-tree --reset "$old"
  # By their times first. Only where any differs are they read, and listed again.
  GIT_INDEX_FILE=$index git diff-files -z --name-only --ignore-submodules >"$1/differing"
  if [[ -s $1/differing ]]; then
    GIT_INDEX_FILE=$index git update-index -q --refresh || true
    GIT_INDEX_FILE=$index git diff-files -z --name-only --ignore-submodules >"$1/differing"
  fi
  [[ -n $force ]] || find_edits "$1"
}

move_head() {
  local tip
  for tip in "$head" "$([[ -z $branch ]] || git rev-parse --quiet --verify "refs/heads/$branch")"; do
    if is_own_commit "$tip"; then git branch --quiet --force "saved-${tip:0:7}" "$tip"; fi
  done
  if [[ -n $branch ]]; then git symbolic-ref HEAD "refs/heads/$branch"; else git update-ref --no-deref HEAD "$commit"; fi
  git reset --quiet --mixed "$commit" --
}

change() {
  local kind name
  local -A changed=()
  while IFS= read -rd '' name; do changed[$name]=M; done <"$1/differing"
  while read -rd '' kind && IFS= read -rd '' name; do
    changed[$name]=$kind
  done < <(git diff-tree -r -z --name-status --ignore-submodules "$old" "$tree")
  for kind in "${changed[@]}"; do
    if [[ $kind == D ]]; then deleted=$((deleted + 1)); else written=$((written + 1)); fi
  done
  sync_git read-tree --reset -u "$tree"
  if [[ -n $commit && ($head != "$commit" || $(git symbolic-ref --quiet HEAD) != "${branch:+refs/heads/$branch}") ]]; then
    move_head
  fi
  git update-ref refs/gpuladder/synced "$tree"
  [[ -z $commit ]] || git update-ref "refs/gpuladder/sent/$commit" "$commit"
  git config gpuladder.syncedHead "at ${commit:-$head}"
  [[ -z $for_a_run ]] || update_other_submodules "$1"
}

# A submodule that the user has not checked out is not in the bundle. It must not stay at the commit of another branch.
update_other_submodules() {
  local entry path pinned
  [[ -e .gitmodules ]] || return 0
  while IFS= read -rd '' entry; do
    path=${entry#*$'\n'}
    pinned=$(git ls-tree "$tree" -- "$path" | sed -n 's/^160000 commit \([0-9a-f]*\).*/\1/p')
    [[ -z $pinned || (-e $path/.git && $(git -C "$path" rev-parse HEAD) == "$pinned") ]] ||
      is_in_bundle "./$prefix$path" "${1%/*}" ||
      GIT_LITERAL_PATHSPECS=0 git submodule --quiet update --init --recursive -- "$path" </dev/null
  done < <(git config --null --file .gitmodules --get-regexp '^submodule\..*\.path$')
}

is_in_bundle() {
  local about path
  for about in "$2"/*/about; do
    IFS= read -rd '' path <"$about"
    [[ $path != "$1" ]] || return 0
  done
  return 1
}

receive_bundle() {
  local phase=
  echo
  say_what_it_has
  echo gpuladder-ready
  bundle=$(mktemp -d "$GPULADDER_WORKSPACE/.gpuladder/sync.XXXXXX")
  # shellcheck disable=SC2064
  trap "rm -rf $(printf %q "$bundle")" EXIT
  tar -xmo -C "$bundle"
  { read -r phase _ <"$GPULADDER_WORKSPACE/.gpuladder/run-phase"; } 2>/dev/null || true
  [[ $phase != live || -n $force ]] || { echo gpuladder-live && exit 1; }
}

main() {
  local bundle=$unpacked number phase edits=0 written=0 deleted=0
  [[ -n $bundle ]] || receive_bundle
  exec </dev/null
  # What has been begun is finished, even if the client has gone.
  trap '' HUP PIPE
  for phase in look change; do
    for ((number = 0; ; number++)); do
      [[ -d $bundle/$number ]] || break
      open_part "$bundle/$number"
      "$phase" "$bundle/$number"
    done
    ((edits == 0)) || exit 1
  done
  ((number > 0)) && echo "gpuladder-result $written $deleted"
}

main
