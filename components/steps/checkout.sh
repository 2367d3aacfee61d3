# shellcheck shell=bash
# The repository at `ref`. It is resolved once for each machine, and nothing here ever discards work.
set -euo pipefail
: "${auth:?}" "${url?}" "${repo?}" "${ref?}" "${request:?}" "${known_hosts?}" "${commit?}" "${branch?}"
export GIT_TERMINAL_PROMPT=0
pack=$GPULADDER_WORKSPACE/.gpuladder/upload.pack

fail() {
  echo "$1"
  exit 1
}

has() { git rev-parse --verify --quiet "$1^{commit}" >/dev/null; }

# Sets `commit`, and `branch` where the ref names one.
resolve() {
  if [[ $auth == upload ]]; then
    git index-pack --stdin <"$pack" >/dev/null
    return
  fi
  [[ -n $ref ]] || ref=$(git symbolic-ref --quiet refs/remotes/origin/HEAD) || fail "$url has no default branch."
  ref=${ref#refs/remotes/origin/}
  if has "refs/remotes/origin/$ref"; then
    branch=$ref commit=refs/remotes/origin/$ref
  elif has "$ref"; then
    commit=$ref
  else
    git fetch --quiet origin "$ref" || fail "\`ref\` is '$ref', which is no branch, tag or commit of $url."
    commit=FETCH_HEAD
  fi
  commit=$(git rev-parse "$commit^{commit}")
}

# git itself refuses to overwrite changes. What it would let go of are commits on no branch, and ignored files.
move() {
  if has HEAD && [[ -z $(git for-each-ref --contains HEAD --count=1) && $(git rev-parse HEAD) != "$(git config gpuladder.commit)" ]]; then
    git branch "saved-$(git rev-parse --short HEAD)"
    echo "Commits that were on no branch are kept as saved-$(git rev-parse --short HEAD)."
  fi
  if [[ -z $branch ]]; then
    git checkout --quiet --no-overwrite-ignore --detach "$commit"
  elif has "refs/heads/$branch"; then
    git checkout --quiet --no-overwrite-ignore "$branch" --
    git merge --quiet --ff-only --no-overwrite-ignore "$commit" || echo "$branch has work of its own, and stays as it is."
  else
    git checkout --quiet --no-overwrite-ignore -b "$branch" "$commit" --
    [[ $auth == upload ]] || git branch --quiet --set-upstream-to "origin/$branch"
  fi
}

record() {
  git config gpuladder.repo "$repo"
  git config gpuladder.commit "$(git rev-parse HEAD)"
  git config gpuladder.request "$request"
}

# Made beside its place and then moved there, so that a failed clone leaves nothing that looks like work.
first_checkout() {
  local partial=$GPULADDER_CHECKOUT.partial
  cd "$GPULADDER_WORKSPACE"
  rm -rf "$partial"
  if [[ $auth == upload ]]; then
    git -c init.defaultBranch=main init --quiet "$partial"
  else
    git clone --quiet --filter=blob:none -- "$url" "$partial"
  fi
  cd "$partial"
  resolve
  move
  [[ $(git rev-parse HEAD) == "$commit" ]] || fail "The checkout is not at $commit."
  [[ $auth == upload || ! -e .gitmodules ]] || git submodule --quiet update --init --recursive
  mkdir -p .git/info
  echo /.env >>.git/info/exclude
  record
  cd "$GPULADDER_WORKSPACE"
  mv -T "$partial" "$GPULADDER_CHECKOUT"
}

later_checkout() {
  cd "$GPULADDER_CHECKOUT"
  local was
  was=$(git config gpuladder.repo) || was=
  [[ -z $was || -z $repo || $was == "$repo" ]] || fail "$PWD is a checkout of $was. Move it aside to use $repo."
  if [[ $auth != upload ]]; then
    git config remote.origin.url "$url"
    git config remote.origin.fetch >/dev/null || git config remote.origin.fetch '+refs/heads/*:refs/remotes/origin/*'
  fi
  [[ $(git config gpuladder.request) != "$request" ]] || return 0
  [[ $auth == upload ]] || git fetch --quiet origin
  resolve
  move
  record
}

if [[ $auth == deploy-key ]]; then
  printf %s "$known_hosts" >~/.gpuladder/git_hosts
  # shellcheck disable=SC2016
  git config --global core.sshCommand 'ssh -F /dev/null -i "$HOME/.gpuladder/deploy_key" -o IdentitiesOnly=yes -o BatchMode=yes -o "UserKnownHostsFile=\"$HOME/.gpuladder/git_hosts\""'
fi

if [[ -z $url && $auth != upload ]]; then
  mkdir -p "$GPULADDER_CHECKOUT"
else
  if [[ -e $GPULADDER_CHECKOUT/.git ]]; then later_checkout; else first_checkout; fi
  rm -f "$pack"
  git -C "$GPULADDER_CHECKOUT" config gpuladder.commit >"$RESULT"
  echo "Checked out $(cat "$RESULT")"
fi

cd "$GPULADDER_CHECKOUT"
if [[ -L .env || ! -e .env ]]; then
  ln -sfn ~/.gpuladder/env .env
else
  echo "The checkout has a .env of its own, which stays. Your variables are exported all the same."
fi
