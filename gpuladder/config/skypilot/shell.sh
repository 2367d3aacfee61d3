# shellcheck shell=bash disable=SC2016,SC2088,SC1091
# What SkyPilot's shells have. A task's command is this, its mounts, and a call of `phase` for `setup` and for `run`.
sky=$HOME/.gpuladder-sky
mkdir -p "$sky"
ln -sfn "$PWD" ~/sky_workdir
if [[ ! -x $sky/venv/bin/pip ]]; then
  uv venv --quiet --no-config --clear --system-site-packages "$sky/venv"
  # pip is installed on first use, so a task that has no need of it needs no package index.
  printf '#!/bin/bash\npython=%q\n%s\n' "$sky/venv/bin/python" \
    '"$python" -c "import pip" 2>/dev/null || uv pip install -q --no-config --python "$python" pip && exec "$python" -m pip "$@"' |
    tee "$sky/venv/bin/pip3" >"$sky/venv/bin/pip"
  chmod +x "$sky/venv/bin/pip" "$sky/venv/bin/pip3"
fi
gpus=$(nvidia-smi -L 2>/dev/null | grep -c ^GPU || true)
[[ -z ${CUDA_VISIBLE_DEVICES+set} ]] || gpus=$(tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | grep -c . || true)
export SKYPILOT_NUM_NODES=1 SKYPILOT_NODE_RANK=0 SKYPILOT_NODE_IPS=127.0.0.1 SKYPILOT_NUM_GPUS_PER_NODE=$gpus
export SKYPILOT_SETUP_NODE_RANK=0 SKYPILOT_SETUP_NODE_IPS=127.0.0.1 SKYPILOT_SETUP_NUM_GPUS_PER_NODE=$gpus
export SKYPILOT_INTERNAL_JOB_ID=1 SKYPILOT_MANAGED_JOB_ID=1 SKYPILOT_JOB_RANK=0 SKYPILOT_NUM_JOBS=1
export SKYPILOT_USER=${USER:-root} SKYPILOT_CLUSTER_INFO="{\"cluster_name\": \"$HOSTNAME\", \"cloud\": null, \"region\": null, \"zone\": null}"

# Sets `target` to the destination $1, whose folder is then there. On a borrowed computer we never use sudo.
destination() {
  target=$1
  [[ $target != '~/'* ]] || target=$HOME/${target:2}
  mkdir -p -- "$(dirname -- "$target")" 2>/dev/null && [[ -w $(dirname -- "$target") ]] && as=() && return
  [[ -z ${GPULADDER_BORROWED-} ]] || { echo "file_mounts: $1 cannot be made on this computer. Use a path below ~." >&2 && exit 1; }
  as=(sudo -n)
  sudo -n mkdir -p -- "$(dirname -- "$target")"
}

link_to() {
  destination "$1"
  [[ -e $2 ]] || mkdir -p -- "$2"
  if [[ -d $target && ! -L $target ]] && ! "${as[@]}" rmdir -- "$target" 2>/dev/null; then
    echo "file_mounts: $1 is a folder that has files in it already." >&2 && exit 1
  fi
  "${as[@]}" ln -sfn -- "$PWD/$2" "$target"
}

copy_to() {
  destination "$1"
  if [[ -d $2 ]]; then cp -Rp -- "$2/." "$target/"; else cp -p -- "$2" "$target"; fi
}

# The file lies with the run's other secrets, and goes with them.
secret_to() {
  local file=$HOME/.gpuladder/runs/$GPULADDER_RUN_ID/$2
  destination "$1"
  (umask 077 && { [[ ${!2} == = ]] || base64 -d <<<"${!2}"; } >"$file")
  "${as[@]}" ln -sfn -- "$file" "$target"
  unset "$2"
}

# An interactive shell of its own, so it reads ~/.bashrc, and has no `set -e`.
phase() {
  {
    echo 'exec 2>&1; set +H; unset HISTFILE; trap "exit 143" TERM'
    echo 'cd ~/sky_workdir && . ~/.gpuladder-sky/venv/bin/activate'
    echo '((EUID)) || alias sudo=""'
    echo '! command -v micromamba >/dev/null || { eval "$(micromamba shell hook --shell bash)"; export CONDA_CHANNELS=${CONDA_CHANNELS:-conda-forge}; conda() { MAMBA_ALWAYS_YES=yes micromamba "$@"; }; }'
    printf '%s\n' "${exports-}" "$2"
  } >"$sky/$1-$$"
  bash +m -i "$sky/$1-$$" 2>/dev/null
}
