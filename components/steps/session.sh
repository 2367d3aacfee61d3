# shellcheck shell=bash
# Read first by every shell on the machine, interactive or not. Written by gpuladder; edits are lost.
: "${GPULADDER_WORKSPACE:?}" "${GPULADDER_CHECKOUT:?}"
export GPULADDER_WORKSPACE GPULADDER_CHECKOUT
# shellcheck disable=SC1091
[[ ! -e $HOME/.gpuladder/exports ]] || . "$HOME/.gpuladder/exports"
[[ :$PATH: == *:$HOME/.local/bin:* ]] || export PATH=$HOME/.local/bin:$PATH

# On the workspace disk, since the root disk fills and a stopped pod loses it.
export HF_HOME=$GPULADDER_WORKSPACE/.cache/huggingface
export WANDB_CACHE_DIR=$GPULADDER_WORKSPACE/.cache/wandb
export WANDB_DATA_DIR=$GPULADDER_WORKSPACE/.cache/wandb-data
export TRITON_CACHE_DIR=$GPULADDER_WORKSPACE/.cache/triton
export UV_CACHE_DIR=$GPULADDER_WORKSPACE/.cache/uv
export UV_PYTHON_INSTALL_DIR=$GPULADDER_WORKSPACE/.cache/python
# On a network file system, parallel installs fail with a stale handle.
[[ -z ${GPULADDER_NETWORK_DISK-} ]] || export UV_CONCURRENT_INSTALLS=1 UV_LINK_MODE=copy

# A session's first shell tells the watchdog that someone is here, and starts in the checkout.
if [[ -z ${GPULADDER_SESSION-} ]]; then
  export GPULADDER_SESSION=$$
  { : >"$HOME/.gpuladder/sessions/$$"; } 2>/dev/null || true
  cd "$GPULADDER_CHECKOUT" 2>/dev/null || true
fi
