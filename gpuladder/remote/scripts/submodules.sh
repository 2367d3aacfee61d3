# shellcheck shell=bash
# Submodules, for the checkout step. These functions act on the repository in the current folder.
: "${auth:?}" "${repo?}"

# The commit that the commit $1 has for a submodule at the path $2, if it has one.
pinned_commit() { git --literal-pathspecs ls-tree "$1" -- "$2" | sed -n 's/^160000 commit \([0-9a-f]*\).*/\1/p'; }

# Calls $1 with the name and the path of each submodule. .gitmodules may list some that are long gone.
each_submodule() {
  local entries entry name path
  [[ -e .gitmodules ]] || return 0
  mapfile -d '' entries < <(git config --null --file .gitmodules --get-regexp '^submodule\..*\.path$')
  for entry in "${entries[@]}"; do
    name=${entry%%$'\n'*} name=${name#submodule.} name=${name%.path} path=${entry#*$'\n'}
    [[ -z $(pinned_commit HEAD "$path") || $(submodule_setting "$name" update) == none ]] || "$1" "$name" "$path"
  done
}

submodule_setting() { git config --file .gitmodules "submodule.$1.$2" || true; }

# git would leave the folder behind when the commit $next moves or drops the submodule, with old code in it.
retire_submodule() {
  local path=$2 aside
  : "${next:?}"
  [[ -e $path/.git ]] || return 0
  [[ -z $(pinned_commit "$next" "$path") ]] || return 0
  [[ -z $(git -C "$path" status --porcelain) ]] ||
    fail "The new commit moves or drops the submodule $PWD/$path, which has changes. Commit them, or move them away."
  (cd "./$path" && keep_reachable HEAD)
  if [[ -d $path/.git || -n $(git -C "$path" status --porcelain --ignored) ]]; then
    aside=$(mktemp -d "$GPULADDER_WORKSPACE/old-submodule-XXXXXX")
    mv -- "$path" "$aside/"
    mkdir -- "$path"
    note "The submodule $path has moved or gone. Its old folder is kept in $aside."
  fi
  git submodule --quiet deinit --force -- "$path"
}

fetch_submodule() {
  local name=$1 path=$2 address host prefix origin
  address=$(submodule_setting "$name" url) host=$(host_of "$address")
  git submodule --quiet sync -- "$path"
  case $address in
    ssh://* | git://*) prefix=$(cut -d / -f 1-3 <<<"$address")/ ;;
    *://* | .*) prefix= ;;
    *:*) prefix=${address%%:*}: ;;
    *) prefix= ;;
  esac
  origin=https://$host
  [[ $host != "$(host_of "$repo")" ]] || origin=$(cut -d / -f 1-3 <<<"$repo")
  [[ -z $prefix || $auth != token || $repo != "$origin"/* ]] || use_https_for_ssh "$origin" "$prefix"
  update_submodule "$path" && return
  # A cluster's login may have keys of its own, so SSH came first. Anyone can read a public repository over HTTPS.
  if [[ -n $prefix && $repo != "$origin"/* ]]; then
    use_https_for_ssh "$origin" "$prefix"
    update_submodule "$path" && return
  fi
  [[ $auth == token ]] || echo "A deploy key opens one repository only. A private submodule needs \`repoAuth: token\` or \`upload\`."
  fail "The submodule $path ($address) could not be checked out."
}

# Makes sure that the submodule at $1 is cloned and has its pinned commit. A new one is checked out as well.
update_submodule() {
  local wanted
  wanted=$(pinned_commit HEAD "$1")
  local -x GIT_SSH_COMMAND
  GIT_SSH_COMMAND=$(git config core.sshCommand || echo ssh -o BatchMode=yes)
  if [[ ! -e $1/.git ]]; then
    git submodule --quiet update --init --checkout -- "$1"
  elif ! git -C "$1" cat-file -e "$wanted^{commit}" 2>/dev/null; then
    git -C "$1" fetch --quiet --no-recurse-submodules origin &&
      { git -C "$1" cat-file -e "$wanted^{commit}" 2>/dev/null || git -C "$1" fetch --quiet --no-recurse-submodules origin "$wanted"; }
  fi
}

unpack_submodule() {
  local path=$2 wanted
  git submodule --quiet init -- "$path" 2>/dev/null || true
  [[ -e $path/.git ]] || git -c init.defaultBranch=main init --quiet -- "$path"
  wanted=$(pinned_commit HEAD "$path")
  (cd "./$path" && unpack_upload "$wanted")
}

check_out_submodule() {
  local path=$2 wanted was_there=
  wanted=$(pinned_commit HEAD "$path")
  [[ ! -e $path/.git ]] || was_there=yes
  if [[ $auth == upload ]]; then unpack_submodule "$@"; else fetch_submodule "$@"; fi
  (
    cd "./$path" || exit
    if ! has HEAD || [[ $(git rev-parse HEAD) != "$wanted" ]]; then
      [[ -z $was_there ]] || prepare_to_leave_for "$wanted"
      git checkout --quiet --no-overwrite-ignore --detach "$wanted"
    fi
    git config gpuladder.commit "$wanted"
    complete_checkout
  )
}
