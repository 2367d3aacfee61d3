# shellcheck shell=bash disable=SC2016,SC2154,SC2034
# `in-image [COMMAND...]` runs the command, or a shell, in the machine's image: as this user, in the current folder, and
# with the home, the workspace, the caches and the inputs at the same paths. The step `image` puts its findings above.
[[ -z ${GPULADDER_IN_IMAGE-} ]] || exec "${@:-bash}"
# As it is on the computer, so that a data loader's workers have enough.
read -r _ memory_kib _ </proc/meminfo

folders=("$HOME")
add_folder() {
  local known
  # These end a path in an engine's options.
  [[ $1 != *[:,]* ]] || set -- "$(dirname -- "${1%%[:,]*}x")"
  for known in "${folders[@]}"; do [[ $1/ != "$known"/* ]] || return 0; done
  [[ ! -e $1 || $1 == / ]] || folders+=("$1")
}
add_folder "$workspace"
add_folder "$cache"
[[ ! -L ~/.gpuladder/secrets ]] || add_folder "$(readlink ~/.gpuladder/secrets)"
for link in "$workspace"/.gpuladder/inputs/*.root; do [[ ! -L $link ]] || add_folder "$(readlink -- "$link")"; done

# Through a file, since a process list shows arguments. The rest of the image's variables are its own.
variables=$(mktemp -p ~/.gpuladder in-image.XXXXXX) || exit
trap 'rm -f "$variables"' EXIT
# The agent signals the command's own processes, which it knows by this variable.
trap : TERM
{
  printf 'export GPULADDER_IN_IMAGE=%q HOME=%q USER=%q\n' "${GPULADDER_PROCESS_TREE:-yes}" "$HOME" "${USER:-$(id -un)}"
  for name in LANG TERM CUDA_VISIBLE_DEVICES RESULT NOTES UV_OFFLINE UV_VENV_CLEAR {http,https,no}_proxy {HTTP,HTTPS,NO}_PROXY \
    GPULADDER_{WORKING_FOLDER,STEP,SESSION,BORROWED} ${lane_prefix:+$(compgen -v "$lane_prefix")}; do
    [[ ! -v $name ]] || printf 'export %s=%q\n' "$name" "${!name}"
  done
  printf 'cd -- %q 2>/dev/null || cd\n' "$PWD"
} >"$variables"
(($#)) || set -- bash
inside=(--norc -c '. "$0" && . ~/.gpuladder/session.sh && exec "$@"' "$variables" "$@")
[[ ${GPULADDER_SESSION-} != run ]] || inside[2]='. "$0" && exec "$@"'
binds=()
for folder in "${folders[@]}"; do binds+=("$folder:$folder"); done

case $engine in
  docker | podman)
    options=(--rm --interactive --pid=host --network=host "--shm-size=${memory_kib}k" --security-opt label=disable)
    [[ ! -t 0 ]] || options+=(--tty)
    if [[ -n $has_gpus && $engine == docker ]]; then options+=(--gpus all); elif [[ -n $has_gpus ]]; then options+=(--device nvidia.com/gpu=all); fi
    "${program[@]}" run "${options[@]}" "${as_us[@]}" "${binds[@]/#/--volume=}" --entrypoint bash "$image" "${inside[@]}"
    ;;
  pyxis)
    mounts=$(IFS=, && echo "${binds[*]}")
    config=${lane_prefix}CONF
    env -i "PATH=$PATH" ${!config:+"$config=${!config}"} "${program[@]}" "--container-image=$image" "--container-mounts=$mounts" \
      --no-container-mount-home --no-container-remap-root --export=NONE bash "${inside[@]}"
    ;;
  *)
    "${program[@]}" --quiet exec --cleanenv --no-home ${has_gpus:+--nv} "${binds[@]/#/--bind=}" "$image" bash "${inside[@]}"
    ;;
esac
