# shellcheck shell=bash disable=SC1090
# Reports the checkout's .env: "missing", or "found" and its content in base64.
. ~/.gpuladder/session.sh || exit
if [[ -e $GPULADDER_CHECKOUT/.env ]]; then
  echo "gpuladder-result found $(base64 <"$GPULADDER_CHECKOUT/.env" | tr -d '\n')"
else
  echo "gpuladder-result missing"
fi
