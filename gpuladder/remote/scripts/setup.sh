# shellcheck shell=bash disable=SC2016,SC2030,SC2031,SC2034
# System packages, the Python environment that the project declares, and then the user's own command.
: "${command?}" "${apt?}" "${python?}" "${install?}" "${pins?}" "${subfolder?}" "${has_gpus?}" "${micromamba_url:?}" "${chooser:?}"
cd "$GPULADDER_CHECKOUT" || exit
# The agent's note of what is installed here.
rm -f -- "$GPULADDER_WORKSPACE/.gpuladder/folders/${GPULADDER_CHECKOUT##*/}.json"

# For the run's record, which agent/environment.py makes.
record() { echo "$*" >>"$GPULADDER_WORKSPACE/.gpuladder/folders/${GPULADDER_CHECKOUT##*/}.installed"; }

begin_record() {
  mkdir -p -- "$GPULADDER_WORKSPACE/.gpuladder/folders"
  : >"$GPULADDER_WORKSPACE/.gpuladder/folders/${GPULADDER_CHECKOUT##*/}.installed"
}

apt_version() {
  local found
  found=$(dpkg-query -W -f '${db:Status-Status} ${Version}' -- "${1%%=*}" 2>/dev/null) && [[ $found == 'installed '* ]] &&
    [[ $1 != *=* || ${found#* } == "${1#*=}" ]] && echo "${found#* }"
}

install_system_packages() {
  local name missing=()
  if [[ -n ${GPULADDER_BORROWED-} ]] && ! command -v dpkg-query >/dev/null; then
    note "$HOSTNAME has no apt, so gpuladder cannot tell whether it has $*."
    return
  fi
  for name; do apt_version "$name" >/dev/null || missing+=("$name"); done
  ((${#missing[@]} == 0)) || install_package "${missing[@]}" || fail "\`apt\` names ${missing[*]}, which could not be installed."
  for name; do record apt "${name%%=*}" "$(apt_version "$name")"; done
}

# An install needs the .env for its indexes, tokens and build flags. It gets none of the names that would point git,
# uv or Python somewhere else.
load_env_for_install() {
  # shellcheck disable=SC2317,SC2329
  export() {
    case ${1%%=*} in
      GIT_* | LD_PRELOAD | TMPDIR | XDG_CONFIG_HOME | PYTHONHOME | PYTHONPATH | VIRTUAL_ENV | CONDA_PREFIX) ;;
      UV_PROJECT | UV_WORKING_DIR* | UV_FROZEN | UV_LOCKED | NOTES | RESULT) ;;
      MICROMAMBA_VERSION | MICROMAMBA_SHA256 | PIXI | POETRY | PIPENV) ;;
      *) builtin export "${1?}" ;;
    esac
  }
  # shellcheck disable=SC1090
  [[ ! -e ~/.gpuladder/exports ]] || . ~/.gpuladder/exports
  unset -f export
  unset UV_SYSTEM_PYTHON
}

any_python() {
  local find=(uv python find --no-config --no-project --system '>=3.9')
  python3 -ISc 'import sys; assert sys.version_info >= (3, 9); print(sys.executable)' 2>/dev/null ||
    "${find[@]}" 2>/dev/null || { uv python install --no-config --quiet 3.12 && "${find[@]}"; }
}

# The chooser's calls are these two, and `fail`.
tell() { echo "$1" >"$RESULT"; }

install_one() {
  local path=$2/$3
  record from "${path#./}"
  cd -- "$GPULADDER_CHECKOUT/$2" || exit
  "install_with_$1" "${@:3}"
}

check_python_version() {
  local found
  found=$("$interpreter" -ISc 'import sys; print("%d.%d.%d" % sys.version_info[:3])')
  [[ $found. == "$python".* ]] || fail "\`python\` is $python, but the project's own files give it Python $found. Change them, or unset \`python\`."
}

# uv's and pixi's environments have no pip, so a bare `pip` would be the image's. This one installs it on first use.
add_pip() {
  local name
  [[ -x $interpreter ]] || return 0
  mkdir -p -- "$venv/bin"
  for name in pip pip3; do
    [[ ! -e ${interpreter%/*}/$name ]] || continue
    printf '#!/bin/bash\npython=%q\n%s\n' "$interpreter" \
      '"$python" -c "import pip" 2>/dev/null || uv pip install -q --no-config --python "$python" pip && exec "$python" -m pip "$@"' \
      >"$venv/bin/$name"
    chmod +x -- "$venv/bin/$name"
  done
}

# Some images have only python3. Not in ~/.local/bin, which a stock .profile puts before the project's environment.
add_python() {
  ! command -v python >/dev/null && command -v python3 >/dev/null || return 0
  mkdir -p ~/.gpuladder/last-on-path
  printf '#!/bin/sh\nexec python3 "$@"\n' >~/.gpuladder/last-on-path/python
  chmod +x ~/.gpuladder/last-on-path/python
}

# Writes those of `pins` that are Python packages as a file of constraints, and prints its URL. pip and uv would take
# a path with a space for two.
write_constraints() {
  local path=$HOME/.gpuladder/pins-${GPULADDER_CHECKOUT##*/}.txt
  [[ -n $pins ]] || return 0
  tr ' ' '\n' <<<"$pins" | { grep -Ev '^(conda:|python==)' || true; } >"$path"
  path=${path//%/%25}
  echo "file://${path// /%20}"
}

# The .env may have any name, so what this needs comes as its arguments: the calls, four settings and the constraints.
install_environment() (
  load_env_for_install
  local python=$2 micromamba_url=$3 has_gpus=$4 pins=$5 constraints=$6 interpreter='' venv=${UV_PROJECT_ENVIRONMENT:-.venv}
  [[ $venv == /* ]] || venv=$GPULADDER_CHECKOUT/$venv
  eval "$1"
  if [[ -n $python ]]; then
    make_venv "" --system-site-packages
    check_python_version
    # Or `uv run` would make the environment anew, with the Python that the project prefers.
    [[ ! -e $venv/pyvenv.cfg ]] || printf 'export UV_PYTHON=%q\n' "$python" >>"$(activation)"
  fi
  add_pip
)

# Runs one of these functions where the command will run.
where_the_command_runs() {
  if [[ -z $in_the_image ]]; then
    "$@"
  else
    { declare -f && declare -p MICROMAMBA_{VERSION,SHA256} PIXI POETRY PIPENV RESULT NOTES && printf 'set -euo pipefail\n' && printf '%q ' "$@"; } |
      "$in_the_image" bash --norc -c 'eval "$(cat)"'
  fi
}

use_the_image
begin_record
read -ra packages <<<"$apt"
((${#packages[@]} == 0)) || install_system_packages "${packages[@]}"
where_the_command_runs add_python
calls=$(printf %s "$command" | "$(any_python)" -ISc "$chooser" "$subfolder" "$install")
# An image may have no curl to download it with.
[[ -z $in_the_image || ! $calls =~ install_one\ (conda|pixi) ]] || get_micromamba
constraints=$(write_constraints)
[[ -z $pins ]] || echo "The install is held to the versions in \`pins\`. If one is not to be had, --set pins= lifts them."
where_the_command_runs install_environment "$calls" "$python" "$micromamba_url" "$has_gpus" "$pins" "$constraints"
if [[ -n $command ]]; then
  # config/skypilot/tasks.py gives this `setup` to a task that counts on conda.
  [[ $command != 'micromamba --version' ]] || get_micromamba
  [[ $command != *'-m pip'* || ! -x .venv/bin/pip ]] || as_user 'pip --version'
  # For a script that makes an environment where there is one already.
  UV_VENV_CLEAR=1 as_user "${constraints:+$(printf 'export UV_CONSTRAINT=%q PIP_CONSTRAINT=%q; ' "$constraints" "$constraints")}$command"
  venv=$PWD/.venv interpreter=$PWD/.venv/bin/python add_pip
fi
