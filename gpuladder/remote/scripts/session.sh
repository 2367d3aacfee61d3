# shellcheck shell=bash disable=SC1091
# Read by every shell on the machine, interactive or not. Written by gpuladder; edits are lost.
# Three layers, each winning over the one before: the image's variables, our defaults, and the user's .env.
: "${GPULADDER_WORKSPACE:?}" "${GPULADDER_CHECKOUT:?}" "${GPULADDER_CACHE:=$GPULADDER_WORKSPACE/.cache}"
# The agent names a run's own working folder.
GPULADDER_CHECKOUT=${GPULADDER_WORKING_FOLDER:-$GPULADDER_CHECKOUT}
export GPULADDER_WORKSPACE GPULADDER_CHECKOUT

gpuladder_first_on_path() { [[ :$PATH: == *:"$1":* ]] || export PATH=$1:$PATH; }

[[ ! -e $HOME/.gpuladder/image-env ]] || . "$HOME/.gpuladder/image-env"

gpuladder_first_on_path "$HOME/.local/bin"
[[ :$PATH: == *:"$HOME/.gpuladder/last-on-path":* ]] || export PATH=$PATH:$HOME/.gpuladder/last-on-path
# On the workspace disk, since the root disk fills and a stopped pod loses it. With a network volume, other
# machines share GPULADDER_CACHE. So it holds downloads alone, and not the token that `hf auth login` saves.
export HF_HOME=$GPULADDER_CACHE/huggingface
[[ $GPULADDER_CACHE == "$GPULADDER_WORKSPACE"/* ]] || export HF_TOKEN_PATH=$HOME/.cache/huggingface/token
export PIP_CACHE_DIR=$GPULADDER_CACHE/pip
export UV_CACHE_DIR=$GPULADDER_CACHE/uv
export POETRY_CACHE_DIR=$GPULADDER_CACHE/poetry PIPENV_CACHE_DIR=$GPULADDER_CACHE/pipenv
export MAMBA_ROOT_PREFIX=$GPULADDER_CACHE/mamba PIXI_CACHE_DIR=$GPULADDER_CACHE/pixi
export UV_PYTHON_INSTALL_DIR=$GPULADDER_CACHE/python
export WANDB_CACHE_DIR=$GPULADDER_WORKSPACE/.cache/wandb
export WANDB_DATA_DIR=$GPULADDER_WORKSPACE/.cache/wandb-data
export TRITON_CACHE_DIR=$GPULADDER_WORKSPACE/.cache/triton
# On a network file system, parallel installs fail with a stale handle.
[[ -z ${GPULADDER_NETWORK_DISK-} ]] || export UV_CONCURRENT_INSTALLS=1 UV_LINK_MODE=copy

# gpuladder's own commands get no .env. sshd's shell reads this before it runs one, and knows it by its text.
if [[ -z ${GPULADDER_STEP-} && ! ${BASH_EXECUTION_STRING-} =~ ^(GPULADDER_STEP=1\ |bash\ -s\ (tools|credentials|image|checkout|setup|preflight)$) ]]; then
  # Any session but a test of the login is a person's, who may edit even while a run's command writes.
  [[ -n ${GPULADDER_SESSION-} || ${BASH_EXECUTION_STRING-} =~ ^(\.\ ~/\.bashrc.)?true$ ]] ||
    { : >>"$GPULADDER_WORKSPACE/.gpuladder/visited"; } 2>/dev/null || true
  # On a server of the user's own this is a link to a file in memory, and the login outlives a reboot.
  [[ -n ${GPULADDER_SESSION-} || -e $HOME/.gpuladder/exports || ! -L $HOME/.gpuladder/exports ]] ||
    echo "This machine has restarted, and has lost its .env and its git login. Run \`gpuladder resume NAME\` on your computer." >&2
  [[ ! -e $HOME/.gpuladder/exports ]] || . "$HOME/.gpuladder/exports"
  gpuladder_venv=${UV_PROJECT_ENVIRONMENT:-.venv}
  [[ $gpuladder_venv == /* ]] || gpuladder_venv=$GPULADDER_CHECKOUT/$gpuladder_venv
  gpuladder_first_on_path "$gpuladder_venv/bin"
  # conda's scripts add to variables, so a shell that has inherited those leaves them. Any output would break scp.
  if [[ -e $gpuladder_venv/gpuladder-activate.sh && ${GPULADDER_ACTIVATED-} != "$gpuladder_venv" ]]; then
    export GPULADDER_ACTIVATED=$gpuladder_venv
    . "$gpuladder_venv/gpuladder-activate.sh" </dev/null &>/dev/null || true
    [[ ! -e $HOME/.gpuladder/exports ]] || . "$HOME/.gpuladder/exports"
  fi
  unset gpuladder_venv
fi
unset -f gpuladder_first_on_path

# A session's first shell tells the watchdog that someone is here, and starts in the checkout.
if [[ -z ${GPULADDER_SESSION-} ]]; then
  export GPULADDER_SESSION=$$
  { : >"$HOME/.gpuladder/sessions/$$"; } 2>/dev/null || true
  cd "$GPULADDER_CHECKOUT" 2>/dev/null || true
  if [[ $- == *i* ]] && read -r _ gpuladder_left _ 2>/dev/null <"$GPULADDER_WORKSPACE/.gpuladder/terms"; then
    gpuladder_left=$(((gpuladder_left - $(date +%s)) / 60))
    ((gpuladder_left > 60)) || echo "This machine expires in $((gpuladder_left > 0 ? gpuladder_left : 0)) minutes. Run \`gpuladder extend\` on your computer." >&2
    unset gpuladder_left
  fi
fi
