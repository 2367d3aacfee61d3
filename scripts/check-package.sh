#!/usr/bin/env bash
# Installs the wheel and the git URL, each with pip and with `uv tool`, and uses them from outside the checkout.
set -euo pipefail
root=$PWD
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
uv=$root/.venv/bin/uv
python=$("$root/.venv/bin/python" -c 'import sys; print(sys._base_executable)')
"$uv" build -q --wheel -o "$work"
wheels=("$work"/*.whl)

cd "$work"
# An older pip wants a host in a git URL.
for source in "file://${wheels[0]}" "git+file://localhost$root"; do
  for installer in pip uv; do
    if [[ $installer == pip ]]; then
      # pip takes half a minute over the dependencies, which are the same for both sources. So those stay.
      place=$work/pip
      if [[ -e $place ]]; then "$place/bin/pip" uninstall -qy gpuladder; else "$python" -m venv "$place"; fi
      "$place/bin/pip" install -q --no-compile -c "$root/requirements.lock" "gpuladder[sandbox] @ $source"
    else
      place=$work/uv-${source%%:*}
      UV_TOOL_DIR=$place/tools UV_TOOL_BIN_DIR=$place/bin \
        "$uv" tool install -q -p "$python" -c "$root/requirements.lock" "gpuladder[sandbox] @ $source"
    fi
    # Each source and each installer provisions once. The other two pairs start a sandbox and plan a machine there.
    case $installer,${source%%:*} in
      pip,file | uv,git+file) flags=() expected='epm-issue-156 is ready' ;;
      *) flags=(--dry-run) expected=flexstart_l4 ;;
    esac
    "$place/bin/gpuladder" sandbox -- gpuladder provision --issue 156 --intent eval --ttl-days 1 "${flags[@]}" >"$work/said"
    grep -q "$expected" "$work/said"
    echo "$installer, ${source%%:*}: $(grep -m 1 "$expected" "$work/said")"
    # The library, and the program that a project folder imports.
    "$(dirname "$(realpath "$place/bin/gpuladder")")/python" -c '
import importlib.resources, importlib.util
from gpuladder import list_intents
assert importlib.util.find_spec("cli.program")
assert importlib.resources.files("gpuladder").joinpath("web/static/views/runs.js").is_file()
assert importlib.resources.files("sandbox").joinpath("spirals/gpuladder.yaml").is_file()
assert importlib.resources.files("plotly").joinpath("package_data/plotly.min.js").is_file()
import gpuladder.web.server
assert list_intents().intents and importlib.resources.files("gpuladder").joinpath("py.typed").is_file()'
  done
done
