# shellcheck shell=bash
# The Python environment that the project declares, or the user's own command.
: "${command?}"
cd "$GPULADDER_CHECKOUT" || exit

# An install needs the .env for its indexes, tokens and build flags. It gets none of the names that would point git,
# uv or Python somewhere else.
load_env_for_install() {
  # shellcheck disable=SC2317,SC2329
  export() {
    case ${1%%=*} in
      GIT_* | LD_PRELOAD | TMPDIR | XDG_CONFIG_HOME | PYTHONHOME | PYTHONPATH | VIRTUAL_ENV | CONDA_PREFIX) ;;
      UV_PROJECT | UV_WORKING_DIR* | UV_FROZEN | UV_LOCKED | NOTES | RESULT) ;;
      *) builtin export "${1?}" ;;
    esac
  }
  # shellcheck disable=SC1090
  [[ ! -e ~/.gpuladder/exports ]] || . ~/.gpuladder/exports
  unset -f export
  unset UV_SYSTEM_PYTHON
}

declares() { [[ -e pyproject.toml ]] && grep -Eq "^[^#[]*\[ *$1 *[].]" pyproject.toml; }

install() {
  local venv=${UV_PROJECT_ENVIRONMENT:-.venv} wanted=()
  if [[ -e uv.lock && -e pyproject.toml ]] && git ls-files --error-unmatch uv.lock >/dev/null 2>&1; then
    uv sync --locked
    return
  fi
  [[ ! -e requirements.txt ]] || wanted+=(--requirements requirements.txt)
  # Many a pyproject.toml holds only the settings of tools.
  if declares build-system && { declares project || declares 'tool\.poetry' || [[ -e setup.py || -e setup.cfg ]]; }; then
    wanted+=(--editable .)
  elif declares project; then
    wanted+=(--requirements pyproject.toml)
  fi
  if ((${#wanted[@]} == 0)); then
    [[ ! -e setup.py ]] || note "setup.py was not installed. To install it, set \`setup\` to: uv venv && uv pip install -e ."
    return
  fi
  # Such projects often count on the image's own packages, PyTorch above all.
  [[ -x $venv/bin/python ]] || uv venv --allow-existing --system-site-packages "$venv"
  # They were written for pip, which looks in every index for the best version.
  UV_INDEX_STRATEGY=${UV_INDEX_STRATEGY:-unsafe-best-match} uv pip install --python "$venv/bin/python" "${wanted[@]}"
}

if [[ -n $command ]]; then
  as_user "$command"
else
  for file in environment.yml environment.yaml; do
    [[ ! -e $file ]] || note "$file is a conda environment, and was not installed. If your code needs it, install it in \`setup\`."
  done
  load_env_for_install
  install
fi
