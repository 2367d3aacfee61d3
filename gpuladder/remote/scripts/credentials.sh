# shellcheck shell=bash
# The .env and the way into the repository. Secrets stay in the home: a pod's workspace may ignore chmod.
: "${has_env?}" "${dotenv?}" "${exports?}" "${env_masks?}" "${auth:?}" "${origin?}" "${token?}"
: "${git_name?}" "${git_email?}"
umask 077
cd ~/.gpuladder || exit
# The agent's note of what this step was last given.
rm -f credentials-digest

# A borrowed server has this folder, which is in memory. The home then has links to what is there.
[[ -L secrets ]] && place=secrets/ || place=

link() { [[ -z $place ]] || ln -sfn "$place$1" "$1"; }

put() {
  printf %s "$2" >"$place$1.new"
  mv "$place$1.new" "$place$1"
  link "$1"
}

drop() { rm -f "$1" "$place$1"; }

# A clone that has no .env, or no token, must not wipe what the machine was given before.
if [[ -n $has_env || ! -e env ]]; then
  put masks-env "$env_masks"
  put env "$dotenv"
  put exports "$exports"
fi
# For the watchdog, before the machine expires.
if [[ -n ${notify-} ]]; then put notify "$(printf 'export GPULADDER_RUN_NAME=%q\neval -- %q' "${name-}" "$notify")"; else drop notify; fi
[[ -z $git_name ]] || git config --global user.name "$git_name"
[[ -z $git_email ]] || git config --global user.email "$git_email"
# A network workspace shows its files as someone else's: the checkout, its submodules and uv's clones alike.
[[ -O $GPULADDER_WORKSPACE/.gpuladder ]] || git config --global --replace-all safe.directory '*'

if [[ $auth != token ]]; then
  drop git-credential
elif [[ -n $token && -n $origin ]]; then
  # The token is for this host alone, so a helper that was set for another must go.
  for helper in $(git config --global --name-only --get-regexp '^credential\..*\.helper$' gpuladder/git-credential); do
    git config --global --unset-all "$helper"
  done
  put masks-git "$token"$'\n'
  put git-credential "username=x-access-token"$'\n'"password=$token"$'\n'
  # shellcheck disable=SC2016
  git config --global "credential.$origin.helper" '!f() { [ "$1" != get ] || cat ~/.gpuladder/git-credential; }; f'
fi

# Submodules and dependencies on the repository's host often have SSH addresses, which a token cannot open.
for rule in $(git config --global --name-only --get-regexp '^url\..*\.insteadof$' '^(ssh://)?git@' | sort -u); do
  [[ $auth == token ]] || git config --global --unset-all "$rule"
done
[[ $auth != token || -z $origin ]] || use_https_for_ssh "$origin" "git@$(host_of "$origin"):" "ssh://git@$(host_of "$origin")/"

if [[ $auth == deploy-key ]]; then
  # GitHub takes a key for one repository only.
  if [[ ! -e deploy_key.pub || $(<deploy_key.pub) != *" $GPULADDER_CHECKOUT" ]]; then
    drop deploy_key
    drop deploy_key.pub
    ssh-keygen -q -t ed25519 -N '' -C "$GPULADDER_CHECKOUT" -f "${place}deploy_key"
    link deploy_key
    link deploy_key.pub
  fi
  put masks-git "$(grep -v -- ----- deploy_key)"$'\n'
  cut -d" " -f1,2 deploy_key.pub >"$RESULT"
fi
