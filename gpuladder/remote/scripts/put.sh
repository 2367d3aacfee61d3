# shellcheck shell=bash disable=SC1090
# Writes stdin to a file. A dropped connection looks like the end of the input, so the size must match.
: "${target:?}" "${size:?}"
# Like a session, it stays in the home while there is no checkout.
[[ ! -e ~/.gpuladder/session.sh ]] || { . ~/.gpuladder/session.sh && cd "$GPULADDER_CHECKOUT" 2>/dev/null; } || true
set -e
[[ $target != \~/* ]] || target=$HOME/${target:2}
mkdir -p -- "$(dirname -- "$target")"
draft=$target.gpuladder-$$
trap 'rm -f -- "$draft"' EXIT
cat >"$draft"
(($(wc -c <"$draft") == size)) || { echo "it arrived incomplete" && exit 1; }
[[ ! -f $target ]] || chmod --reference="$target" -- "$draft"
mv -T -- "$draft" "$target"
