# shellcheck shell=bash disable=SC2016,SC2154
# One function for each kind of Install in config/environments.py. Each runs in the folder of its file, which is its
# first argument, and installs into $venv. setup.sh gives them that, $micromamba_url, the settings
# $python and $pins, and $constraints, which is the URL of those pins that are Python packages.
MICROMAMBA_VERSION=2.9.0-0
declare -A MICROMAMBA_SHA256=(
  [x86_64]=366cd9cd8be14df1ab8ed50352a82111082a36686b2d389fdb79a92c3fafb3e3
  [aarch64]=9f93b974adcb4d166996af969b6cd371287d1a3e52733704727884d9b74cb7a7
)
readonly MICROMAMBA_VERSION MICROMAMBA_SHA256 PIXI=pixi=0.69.0 POETRY=poetry==2.5.4 PIPENV=pipenv==2026.14.2

# session.sh reads this file in every session.
activation() { echo "$venv/gpuladder-activate.sh"; }

# A .venv that another tool has made is replaced. One that UV_PROJECT_ENVIRONMENT names may be the image's, and stays.
begin_environment() {
  local found=venv
  [[ -z $interpreter ]] || return 0
  [[ ! -d $venv/conda-meta ]] || found=conda
  [[ ! -e $venv/made-by-pixi ]] || found=pixi
  [[ $found == "$1" || $venv != "$GPULADDER_CHECKOUT/.venv" ]] || rm -rf -- "$venv"
  rm -f -- "$(activation)"
  interpreter=$venv/bin/python
}

# $1 is the Python that the project asks for, if it does. The rest are for `uv venv`.
make_venv() {
  local request=${python:-$1}
  [[ -z $interpreter ]] || return 0
  begin_environment venv
  [[ -x $interpreter && -z $request ]] || uv venv --allow-existing ${request:+--python "$request"} "${@:2}" "$venv"
  # The pinned versions were built for the pinned Python.
  if [[ -z $request && " $pins" =~ \ python==([0-9]+\.[0-9]+) && $("$interpreter" -V) != "Python ${BASH_REMATCH[1]}."* ]]; then
    uv venv --clear --python "${BASH_REMATCH[1]}" "${@:2}" "$venv"
  fi
}

# For a tool that takes no constraints, and has had no lock file: changes what it has installed to the pinned versions.
apply_pins() {
  local wanted=()
  [[ -n $constraints ]] || return 0
  mapfile -t wanted < <(uv pip freeze --quiet --python "$interpreter" |
    awk -F == 'NR == FNR { pin[$1] = $2; next } NF == 2 && $1 in pin && pin[$1] "" != $2 { print $1 "==" pin[$1] }' <(tr ' ' '\n' <<<"$pins") -)
  ((${#wanted[@]} == 0)) || uv pip install --python "$interpreter" --no-deps "${wanted[@]}"
}

install_with_uv() {
  local inexact=${interpreter:+--inexact}
  begin_environment venv
  UV_PROJECT_ENVIRONMENT=$venv uv sync --locked ${python:+--python "$python"} ${inexact:+"$inexact"}
}

install_with_pip() {
  # A project that lists no PyTorch may count on the image's. One that lists it gets its own.
  make_venv "" --system-site-packages
  # They were written for pip, which looks in every index for the best version.
  UV_INDEX_STRATEGY=${UV_INDEX_STRATEGY:-unsafe-best-match} uv pip install --python "$interpreter" \
    ${constraints:+--constraint "$constraints"} "${@:2}"
}

# Poetry or Pipenv, with `VIRTUAL_ENV` set for it here and in every session, so that its `run` finds the environment.
use_tool() {
  UV_TOOL_BIN_DIR=$HOME/.local/bin uv tool install --quiet --no-config --force "$1"
  export VIRTUAL_ENV=$venv PYTHON_KEYRING_BACKEND=keyring.backends.null.Keyring PIPENV_VERBOSITY=-1
  printf 'export VIRTUAL_ENV=%q PIPENV_VERBOSITY=-1\n' "$venv" >>"$(activation)"
}

# $2 is empty where the code has no lock file.
install_with_poetry() {
  [[ $(head -c 3 pyproject.toml) != $'\xef\xbb\xbf' ]] ||
    fail "pyproject.toml begins with a byte order mark, which Poetry cannot read. Save it as UTF-8 without a BOM."
  make_venv "$3"
  use_tool "$POETRY"
  # Poetry would take the `pip` of add_pip for the real one, which it needs to replace a package.
  "$interpreter" -c 'import pip' 2>/dev/null || rm -f -- "$venv"/bin/pip{,3}
  # One that it has made on an earlier try may be out of date.
  [[ -n $2 ]] || rm -f poetry.lock
  poetry install --no-interaction --no-root
  # Many projects use Poetry only for their dependencies, and have no package of the name that they declare.
  poetry install --no-interaction --only-root ||
    note "Poetry has installed the project's dependencies, but not the project itself. If it is no package, set package-mode = false."
  [[ -n $2 ]] || { rm -f poetry.lock && apply_pins; }
}

install_with_pipenv() {
  make_venv "$3"
  use_tool "$PIPENV"
  export PIPENV_DONT_LOAD_ENV=1 PIPENV_NOSPIN=1
  if [[ -n $2 ]]; then pipenv verify && pipenv sync; else pipenv install --skip-lock && apply_pins; fi
}

get_micromamba() {
  local program=$HOME/.local/bin/micromamba machine sha256
  machine=$(uname -m)
  sha256=${MICROMAMBA_SHA256[$machine]-}
  [[ -n $sha256 ]] || fail "gpuladder has no micromamba for $machine. Install the environment in \`setup\`."
  ! sha256sum --status --check 2>/dev/null <<<"$sha256  $program" || return 0
  command -v curl >/dev/null || install_package curl
  mkdir -p -- "${program%/*}"
  curl -fsSL --retry 3 -o "$program.$$" -- "${micromamba_url%/}/$MICROMAMBA_VERSION/micromamba-linux-${machine#x86_}"
  if ! sha256sum --status --check <<<"$sha256  $program.$$"; then
    rm -- "$program.$$"
    fail "What \`micromambaUrl\` gave is not micromamba $MICROMAMBA_VERSION: its SHA-256 differs. It was not run."
  fi
  chmod +x -- "$program.$$"
  mv -- "$program.$$" "$program"
}

# conda takes the builds for the CPU where it sees no driver, as on a cluster's login node.
tell_conda_of_the_gpus() {
  [[ -z $has_gpus ]] || nvidia-smi -L &>/dev/null || export CONDA_OVERRIDE_CUDA=${CONDA_OVERRIDE_CUDA-12.0}
}

# Saves the activation that is on stdin, less what holds this shell's own prompt and PATH. $1 goes first on the PATH.
save_activation() {
  { printf 'gpuladder_first_on_path %q\n' "$1" && { grep -Ev '^(export )?(PS1|PATH)=' || true; }; } >"$(activation)"
  echo '*' >"$venv/.gitignore"
}

# As `micromamba shell activate` prints it, but that leaves a quote in a variable's value unquoted.
conda_activation() {
  printf 'export CONDA_PREFIX=%q CONDA_DEFAULT_ENV=%q CONDA_SHLVL=1\n' "$venv" "$venv"
  "$(any_python)" -ISc 'import json, pathlib, shlex, sys
for file in [*sorted(pathlib.Path(sys.argv[1]).glob("etc/conda/env_vars.d/*")), *pathlib.Path(sys.argv[1]).glob("conda-meta/state")]:
    found = json.loads(file.read_bytes())
    for name, value in found.get("env_vars", found).items():
        print("export", shlex.quote(f"{name}={value}"))' "$venv"
  echo 'for gpuladder_script in "$CONDA_PREFIX"/etc/conda/activate.d/*.sh; do [[ ! -e $gpuladder_script ]] || . "$gpuladder_script"; done'
}

install_with_conda() {
  local verb=create pin specs=()
  get_micromamba
  begin_environment conda
  tell_conda_of_the_gpus
  # What a person has added on a kept machine stays.
  [[ ! -d $venv/conda-meta ]] || verb=install
  # The file's variables as they were.
  rm -f -- "$venv/conda-meta/state"
  for pin in $pins; do
    [[ $pin != conda:* ]] || { pin=${pin#conda:} && specs+=("${pin/==/=}"); }
  done
  env ${constraints:+"PIP_CONSTRAINT=$constraints"} micromamba "$verb" --yes --prefix "$venv" --file "./$1" \
    ${python:+"python=$python"} "${specs[@]}"
  conda_activation | save_activation "$venv/bin"
}

# A lock file has its own Python, which setup.sh holds against the setting.
install_with_conda_lock() { python='' pins='' constraints='' install_with_conda "$1"; }

install_with_pixi() {
  local tool=$HOME/.local/share/gpuladder/${PIXI/=/-}
  get_micromamba
  [[ -x $tool/bin/pixi ]] || micromamba create --yes --quiet --prefix "$tool" --override-channels -c conda-forge "$PIXI"
  ln -sf -- "$tool/bin/pixi" "$HOME/.local/bin/pixi"
  begin_environment pixi
  tell_conda_of_the_gpus
  # pixi keeps the environment beside its manifest, where `pixi run` looks for it.
  interpreter=$PWD/.pixi/envs/default/bin/python
  pixi install ${2:+--locked}
  mkdir -p -- "$venv"
  touch -- "$venv/made-by-pixi"
  pixi shell-hook --shell bash --frozen | save_activation "${interpreter%/*}"
  [[ -n $2 ]] || rm -f pixi.lock
}
