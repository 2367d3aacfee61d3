# shellcheck shell=bash disable=SC1090
# Succeeds if the checkout was made for this request, which names the machine and the ref.
: "${request:?}"
. ~/.gpuladder/session.sh && test "$(git -C "$GPULADDER_CHECKOUT" config gpuladder.request)" = "$request"
