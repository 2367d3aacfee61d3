# shellcheck shell=bash disable=SC1090
# Prints a file, after a line that tells it from whatever the login's start-up files have printed.
: "${source:?}"
# Like a session, it stays in the home while there is no checkout.
[[ ! -e ~/.gpuladder/session.sh ]] || { . ~/.gpuladder/session.sh && cd "$GPULADDER_CHECKOUT" 2>/dev/null; } || true
[[ $source != \~/* ]] || source=$HOME/${source:2}
printf '\ngpuladder-file\n'
cat <"$source"
