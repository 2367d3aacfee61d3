# shellcheck shell=bash disable=SC2154
# Installs the head's versions of the packages that differ on this node. It runs in the working folder, as a command does.
gpuladder_python=$(command -v python) || { echo "there is no python" && exit 1; }
if [[ $gpuladder_python != "$GPULADDER_WORKSPACE"/* ]]; then
  echo "$gpuladder_python is not the project's own, and is left as it is"
  exit 1
fi

# A version such as 2.6.0+cu124 is only in the index that the requirements name.
gpuladder_indexes() {
  local list
  while read -r list; do
    [[ ! -f $list ]] || grep -E '^[[:space:]]*(-i|-f|--index-url|--extra-index-url|--find-links|--no-index)([[:space:]=]|$)' -- "$list" || true
  done <<<"$gpuladder_lists"
}

gpuladder_install() {
  { gpuladder_indexes && echo "$gpuladder_changed"; } |
    UV_INDEX_STRATEGY=${UV_INDEX_STRATEGY:-unsafe-best-match} uv pip install --quiet --python "$gpuladder_python" "$@" --requirement -
}

unset UV_SYSTEM_PYTHON
# The head's own versions may contradict each other, as pip allows.
gpuladder_install --constraint <(echo "$gpuladder_pins") &>/dev/null || gpuladder_install --no-deps
