# shellcheck shell=bash
# Finds what people have left in the workspace's git repositories and in its checkout: commits that were never pushed,
# edits, and new files. What the bootstrap, a sync, a push or a run wrote is not theirs.
#
# It prints `gpuladder-work none` or `gpuladder-work some`, and neither if it cannot tell. With `most_bytes`, the second
# is followed by a tar file of the work, which local/work_archive.py describes. The repositories are not changed.
# Before that it prints `gpuladder-unsaved ID` for each run in the agent's queue.
: "${workspace:?}" "${most_bytes?}"
# `closing` is set by a caller that is about to end the machine, and `only` names the one working folder to look at.
: "${closing=}" "${only=}"
set -eo pipefail
shopt -s lastpipe nullglob
export LC_ALL=C GIT_TERMINAL_PROMPT=0 GIT_OPTIONAL_LOCKS=0

NOT_WORK=(.env .gpuladder '.home-*' .venv .pixi .tox .nox node_modules site-packages '*.egg-info' .cache __pycache__ '.*_cache' .ipynb_checkpoints)
SECRET_FILES=(env exports git-credential deploy_key)
# A larger new file is kept beside the branch, and not in it.
LARGE_BYTES=$((50 << 20))

git() { command git -c core.fsmonitor=false -c core.splitIndex=false -c core.untrackedCache=false "$@"; }

# Sets `repositories` and `environments`, as paths from the workspace, and `skipped`, with which find leaves out both.
survey() {
  local name path
  skipped=(-false)
  for name in "${NOT_WORK[@]}"; do skipped+=(-o -name "$name"); done
  find . -mindepth 1 -maxdepth 6 \( "${skipped[@]}" -o -path './*.partial' -o ! -readable \) -prune -o \
    \( -name .git -o -name pyvenv.cfg -o -name conda-meta -o -name CACHEDIR.TAG \) -prune -print0 | sort -z |
    while IFS= read -rd '' path; do
      if [[ $path == */.git ]]; then repositories+=("${path%/*}"); else environments+=("${path%/*}"); fi
    done
  [[ ! -d work || -e work/.git ]] || repositories+=(./work)
  for path in "${repositories[@]}" "${environments[@]}"; do skipped+=(-o -samefile "$top/$path"); done
}

# Sets `by_a_person`, with which find picks the files that changed after the bootstrap and while no command ran.
read_runs() {
  local run record began ended after_saving list name folder
  by_a_person=(-false)
  [[ ! -e .gpuladder/ready ]] || by_a_person=(-cnewer "$top/.gpuladder/ready")
  for run in "$top"/.gpuladder/runs/*/record.json; do
    record=$(<"$run") list=${run%/*}/saved-outputs
    folder=$checkout
    [[ ! $record =~ \"folder\":\ *\"([^\"]+) ]] || folder=./${BASH_REMATCH[1]}
    # From when it was given its working folder, since its code and its install are not a person's either.
    [[ ($record =~ \"folder\":\ *\"[^\"] && $record =~ \"takenAt\":\ *([0-9.]+)) || $record =~ \"startedAt\":\ *([0-9.]+) ]] || continue
    began=${BASH_REMATCH[1]} has_run=yes
    if [[ $record =~ \"endedAt\":\ *([0-9.]+) ]]; then
      ended=${BASH_REMATCH[1]} after_saving=(-cnewer "$run")
      [[ ! $record =~ \"saving\":\ *true ]] || after_saving=(-false)
      # Saving a checkpoint links to its files, which moves their change times and not their modification times.
      by_a_person+=(\( ! -newerct "@$began" -o -newerct "@$ended" \( -newermt "@$ended" -o "${after_saving[@]}" \) \))
    else
      by_a_person+=(! -newerct "@$began")
    fi
    [[ -e $list ]] || continue
    while IFS= read -rd '' name; do
      [[ ${saved_in[$folder/$name]-} -nt $list ]] || saved_in[$folder/$name]=$list
    done <"$list"
  done
}

# There may be a million names, so they are read only once some file is in doubt.
read_inputs() {
  local list name
  has_read_inputs=yes
  for list in "$top"/.gpuladder/inputs/*.names; do
    while IFS= read -rd '' name; do
      [[ ${saved_in[$name]-} -nt $list ]] || saved_in[$name]=$list
    done <"$list"
  done
}

# Whether the file $1 of the current repository, of the size $2, is an input, a saved output or a copy of a secret.
is_left_out() {
  [[ -n $has_read_inputs ]] || read_inputs
  local secret list=${saved_in[$part/$1]-}
  [[ -z $list || $1 -nt $list ]] || return 0
  for secret in "${!secret_sizes[@]}"; do
    [[ ${secret_sizes[$secret]} != "$2" ]] || [[ $(sha256sum <"$1") != "$(sha256sum <"$secret")" ]] || return 0
  done
  return 1
}

# Goes to the repository $part, with an index of our own that holds what the machine was given or has committed.
open_repository() {
  local index
  unset GIT_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_ALTERNATE_OBJECT_DIRECTORIES
  cd -- "$top/$part"
  rm -rf "$scratch/own" && mkdir "$scratch/own"
  if [[ -e .git ]]; then
    export GIT_DIR=$PWD/.git
  else
    git init --quiet --bare "$scratch/own/git" && export GIT_DIR=$scratch/own/git
  fi
  export GIT_WORK_TREE=$PWD
  head=$(git rev-parse --quiet --verify HEAD) || head=
  base=$head index=$(git rev-parse --git-path index)
  if [[ $(git config gpuladder.syncedHead) == "at $head" ]]; then
    base=refs/gpuladder/synced index=$(git rev-parse --git-path gpuladder-index)
  fi
  # With the times that it has recorded, so that git need not read every file.
  [[ ! -e $index ]] || cp -p -- "$index" "$scratch/own/index"
  export GIT_INDEX_FILE=$scratch/own/index
  if [[ -n $base ]]; then git read-tree --reset "$base"; else git read-tree --empty; fi
}

# Sets `elsewhere` to the commits that exist off this machine, and `tips` to lines that name those which do not.
find_commits() {
  local id name known
  elsewhere=(--remotes --glob=refs/uploaded --glob=refs/gpuladder/sent) tips=()
  for id in $(git config gpuladder.commit) $(git config gpuladder.syncedHead); do
    [[ $id == at ]] || elsewhere+=("$id")
  done
  {
    [[ -z $head ]] || echo "$head HEAD"
    # A second working tree has the first one's branches.
    if [[ ! -e $(git rev-parse --git-dir)/commondir ]]; then
      git for-each-ref --format='%(objectname) %(refname:lstrip=2)' refs/heads
      ! git rev-parse --quiet --verify refs/stash >/dev/null || git log -g --format=%H refs/stash -- | awk '{ print $1, "stash-" NR - 1 }'
      # Other tags have come from a remote.
      known=$([[ -z $head ]] || git log -g --grep-reflog=^commit --format=%H HEAD --)
      [[ -z $known ]] || git show-ref --tags --dereference | grep -F -- "$known" | sed 's| refs/tags/| |; s/\^{}$//' || true
    fi
  } | awk '!seen[$1]++' | while read -r id name; do
    known=$(git rev-list -1 "$id" --not "${elsewhere[@]}" --)
    [[ -z $known ]] || tips+=("$id $name")
  done
}

keep_beside() { beside+=("$2 ${part#./}/$1") && beside_bytes=$((beside_bytes + $2)); }

# Sets `edits` and `new_files`, which go into the branch, and adds to `beside` the files that git should not hold.
find_files() {
  local name size path excluded=()
  local -A fresh=()
  edits=() new_files=()
  find . -mindepth 1 \( -name .git -o "${skipped[@]}" -o -type d ! -readable \) -prune -o ! -type d "${by_a_person[@]}" -printf '%s %P\0' |
    while IFS= read -rd '' name; do fresh[${name#* }]=${name%% *}; done
  # Where somebody has logged in, a change that git sees may be theirs, whenever it was made.
  is_theirs() { [[ -e $top/.gpuladder/visited || ! -e $top/.gpuladder/ready || -n ${fresh[$1]-} ]]; }

  git ls-files -z --modified | while IFS= read -rd '' name; do
    if [[ ! -e $name && ! -L $name ]]; then
      [[ -n $has_run && ! -e $top/.gpuladder/visited ]] || edits+=("$name")
    elif [[ ! -d $name || -L $name ]] && is_theirs "$name" && ! is_left_out "$name" -; then
      edits+=("$name")
    fi
  done

  for name in "${NOT_WORK[@]}"; do excluded+=("--exclude=$name"); done
  for path in "${environments[@]}"; do
    [[ $path != "$part"/* ]] || excluded+=("--exclude=$(printf %q "${path#"$part"}")")
  done
  git ls-files -z --others --exclude-standard "${excluded[@]}" | sed -z '/\/$/d' | xargs -0r stat --printf '%s %n\0' -- |
    while IFS= read -rd '' name; do
      size=${name%% *} name=${name#* }
      # A login leads to the checkout. In another working folder, a file that is as old as a run is that run's.
      if ! is_theirs "$name" || [[ -z ${fresh[$name]-} && $part == "$checkout"-[0-9]* ]] || is_left_out "$name" "$size"; then
        continue
      elif ((size <= LARGE_BYTES)); then
        new_files+=("$name") new_bytes=$((new_bytes + size))
      elif [[ -n ${fresh[$name]-} ]]; then
        keep_beside "$name" "$size"
      fi
    done

  ((${#fresh[@]})) || return 0
  printf './%s\0' "${!fresh[@]}" | { git check-ignore -z --stdin || (($? == 1)); } | while IFS= read -rd '' name; do
    name=${name#./}
    [[ -L $name || ! -f $name ]] || is_left_out "$name" "${fresh[$name]}" || keep_beside "$name" "${fresh[$name]}"
  done
}

# Sets `packs` to a folder on the disk, unless that is nearly full.
make_room() {
  local place=$top/.gpuladder
  [[ -w $place ]] && (($(df -Pm "$place" | awk 'NR == 2 { print $4 }') > 100)) || place=$scratch
  packs=$(mktemp -d -p "$place" work.XXXXXX)
  mkdir "$packs/tar" "$packs/objects"
}

# Writes the current repository's folder of the tar file.
pack_repository() {
  local folder=$packs/tar/$1 tip=$head tree objects name
  mkdir -p "$folder"
  objects=$(git rev-parse --git-path objects)
  export GIT_ALTERNATE_OBJECT_DIRECTORIES=$objects GIT_OBJECT_DIRECTORY=$packs/objects
  if ((new_bytes > most_bytes)); then
    for name in "${new_files[@]}"; do keep_beside "$name" 0; done
    beside_bytes=$((beside_bytes + new_bytes)) new_files=()
  fi
  edits+=("${new_files[@]}")
  if ((${#edits[@]})); then
    printf '%s\0' "${edits[@]}" | git update-index --add --remove --replace -z --stdin
    tree=$(git write-tree --missing-ok)
    tip=$(git -c "user.name=$(git config user.name || echo gpuladder)" -c "user.email=$(git config user.email || echo gpuladder@localhost)" \
      commit-tree --no-gpg-sign ${head:+-p "$head"} -m "Keep the edits that were not committed on the machine" "$tree")
  fi
  printf '%s\n' ${tip:+"$tip HEAD"} "${tips[@]}" | awk 'NF && ($2 != "HEAD" || !heads++)' >"$folder/tips"
  printf %s "${part#./}" >"$folder/path"
  cut -d ' ' -f 1 "$folder/tips" | mapfile -t tips
  ((${#tips[@]})) || return 0
  git rev-list --boundary "${tips[@]}" --not "${elsewhere[@]}" -- | sed -n 's/^-//p' >"$folder/bases"
  [[ -z $head || -n $(git rev-list -1 "$head" --not "${elsewhere[@]}" --) ]] || echo "$head" >>"$folder/bases"
  { printf '%s\n' "${tips[@]}" && sed 's/^/^/' "$folder/bases"; } | git pack-objects --revs --stdout --quiet >"$folder/history.pack"
  # The history that it builds on may be lost, unless it is the checkout's and a remote has it.
  if [[ -n $tip ]] && { [[ $part != "$checkout" ]] || ! git config remote.origin.url >/dev/null; }; then
    git rev-parse "$tip^{tree}" | tee "$folder/tree" | git pack-objects --revs --stdout --quiet >"$folder/tree.pack"
  fi
  if [[ -d ${objects%/*}/lfs/objects ]]; then
    mkdir "$folder/lfs"
    [[ -e $top/.gpuladder/ready ]] && name=$top/.gpuladder/ready || name=${objects%/*}/HEAD
    find "${objects%/*}/lfs/objects" -type f -newer "$name" -exec cp -t "$folder/lfs" -- {} +
  fi
}

send() {
  local listed=beside
  cd "$packs/tar"
  printf %s "${checkout#./}" >checkout
  ((beside_bytes <= most_bytes)) || listed=too-large
  ((${#beside[@]} == 0)) || printf '%s\0' "${beside[@]}" >"$listed"
  printf '%s\0' * >../names
  [[ ! -e beside ]] || sed -z 's|^[0-9]* |files/|' beside >>../names
  ln -s "$top" files
  printf '\ngpuladder-work some\n'
  # It exits 1 for a file that a running process changes meanwhile.
  # tar refuses a terminal, which is what some machines of the first release give their commands.
  tar -c --hard-dereference --null --verbatim-files-from -T ../names | cat || ((PIPESTATUS[0] == 1 && PIPESTATUS[1] == 0))
}

# The agent adds a run to the queue and then looks for `closing`, so that either it declines the run or this names it.
name_queued_runs() {
  local entry
  [[ -z $closing ]] || touch .gpuladder/closing 2>/dev/null || true
  [[ -e .gpuladder/run-phase ]] || return 0
  for entry in .gpuladder/queue/*.json; do
    entry=${entry%.json}
    printf '\ngpuladder-unsaved %s\n' "${entry##*.}"
  done
}

main() {
  local part name number=0 has_run='' has_read_inputs='' checkout=./work new_bytes beside_bytes=0
  local repositories=() environments=() beside=()
  local -A saved_in=() secret_sizes=()
  cd
  [[ -e $workspace ]] || { printf '\ngpuladder-work none\n' && return; }
  cd -- "$workspace" && top=$PWD
  name_queued_runs
  survey
  for name in "${SECRET_FILES[@]}"; do
    [[ ! -s ~/.gpuladder/$name ]] || secret_sizes[$HOME/.gpuladder/$name]=$(stat -Lc %s ~/.gpuladder/"$name")
  done
  for part in "${repositories[@]}"; do
    [[ $part == ./*/* ]] || ! grep -qs '^\[gpuladder\]' "$part/.git/config" || checkout=$part
  done
  read_runs
  # In memory, so that a full disk can still be looked at.
  scratch=$(mktemp -d -p /dev/shm 2>/dev/null || mktemp -d) packs=
  trap 'rm -rf "$scratch" "$packs"' EXIT
  for part in "${repositories[@]}"; do
    new_bytes=0
    [[ -z $only || $part/ == "$only"/* ]] || continue
    [[ $part == "$checkout" ]] || git rev-parse --resolve-git-dir "$top/$part/.git" &>/dev/null || continue
    open_repository
    find_commits
    find_files
    ((${#tips[@]} + ${#edits[@]} + ${#new_files[@]} + ${#beside[@]})) || continue
    [[ -n $most_bytes ]] || { printf '\ngpuladder-work some\n' && return; }
    [[ -n $packs ]] || make_room
    ((${#tips[@]} + ${#edits[@]} + ${#new_files[@]} == 0)) || pack_repository $((number++))
  done
  if [[ -n $packs ]]; then send; else printf '\ngpuladder-work none\n'; fi
}

main </dev/null
