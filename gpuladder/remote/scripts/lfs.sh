# shellcheck shell=bash
# Git LFS, for the checkout step. These functions act on the repository in the current folder.
: "${auth:?}"
# Content is fetched in one batch after each checkout, and not file by file during it.
export GIT_LFS_SKIP_SMUDGE=1

uses_lfs() {
  git grep --quiet --cached -e '^version https://git-lfs.github.com/spec/' -- ':(attr:filter=lfs)'
}

# Needed again after a pod restarts, since that erases the program and its settings.
install_lfs() {
  git lfs version >/dev/null 2>&1 || install_package git-lfs ||
    fail "The repository has files in Git LFS, but git-lfs is not on this machine and could not be installed."
  git lfs install --skip-repo >/dev/null
  git lfs update >/dev/null 2>&1 || note "The checkout has git hooks of its own, so push LFS files with \`git lfs push\`."
}

lfs_pointers() { git lfs ls-files --long | sed -n 's/^\([0-9a-f]*\) - /\1 /p'; }

fetch_lfs() {
  local oid store left
  uses_lfs || return 0
  install_lfs
  [[ -n $(lfs_pointers) ]] || return 0
  if [[ $auth == upload ]]; then
    store=$(git rev-parse --git-common-dir)/lfs/objects
    lfs_pointers | while read -r oid _; do
      [[ ! -e ${uploads:?}/$oid || -e $store/${oid:0:2}/${oid:2:2}/$oid ]] ||
        install -D -m 644 "$uploads/$oid" "$store/${oid:0:2}/${oid:2:2}/$oid"
    done
    git lfs checkout
  else
    # The empty patterns set aside a .lfsconfig that would leave some files as pointers.
    git lfs pull --include= --exclude= || fail "Git LFS could not fetch the content of files in $PWD."
  fi
  # A file that the user has deleted is listed as a pointer too.
  left=$(lfs_pointers | while read -r _ file; do [[ ! -e $file ]] || ! git lfs pointer --check --file "$file" || echo "$file"; done)
  [[ -z $left ]] || fail "These files in $PWD are Git LFS pointers, without their content: ${left//$'\n'/, }"
}
