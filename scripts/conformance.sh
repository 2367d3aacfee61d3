#!/usr/bin/env bash
# Installs the outside witnesses where they are missing, then runs the conformance suite. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpuladder
terraform=(opentofu=1.11.5 terraform-provider-google=7.33.0)
mkdir -p "$cache"

# A folder is named after what it holds, so that checkouts with other pins can share the cache.
folder() {
  echo "$cache/$1-$(cksum | cut -d ' ' -f 1)"
}

# Prints the Python of an environment that has what the lock file $2 lists.
python_with() {
  local python_folder
  python_folder=$(folder "$1" <"$2")
  if [[ ! -e $python_folder/complete || ! -x $python_folder/bin/python ]]; then
    rm -rf "$python_folder"
    .venv/bin/uv venv --quiet --python .venv/bin/python "$python_folder" || return
    .venv/bin/uv pip sync --quiet --python "$python_folder/bin/python" "$2" || return
    touch "$python_folder/complete"
  fi
  echo "$python_folder/bin/python"
}

CONFORMANCE_PYTHON=$(python_with witnesses conformance.lock)
CONFORMANCE_SKYPILOT=$(python_with skypilot tests/conformance/skypilot.lock)
CONFORMANCE_VASTAI=$(python_with vastai tests/conformance/vastai.lock)
export CONFORMANCE_PYTHON CONFORMANCE_SKYPILOT CONFORMANCE_VASTAI

terraform_folder=$(folder terraform <<<"${terraform[*]}")
if [[ ! -e $terraform_folder/complete ]] && conda=$(command -v micromamba || command -v conda); then
  rm -rf "$terraform_folder"
  "$conda" create --quiet --yes --prefix "$terraform_folder" --override-channels --channel conda-forge "${terraform[@]}"
  touch "$terraform_folder/complete"
fi
if [[ -e $terraform_folder/complete ]]; then
  export CONFORMANCE_TERRAFORM=$terraform_folder
fi

exec .venv/bin/pytest -m conformance tests/conformance "$@"
