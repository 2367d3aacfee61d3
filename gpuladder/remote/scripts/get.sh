# shellcheck shell=bash disable=SC1090
# Prints a file, after a line that tells it from whatever the login's start-up files have printed.
: "${source:?}"
[[ ! -e ~/.gpuladder/session.sh ]] || { . ~/.gpuladder/session.sh && cd "$GPULADDER_CHECKOUT" 2>/dev/null; }
[[ $source != \~/* ]] || source=$HOME/${source:2}
printf '\ngpuladder-file\n'
cat <"$source"
