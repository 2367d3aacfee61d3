# shellcheck shell=bash
# Vast.ai runs this at every start of the container. It unpacks the watchdog from the variables, and starts it.
: "${api:?}" "${public_key:?}"
cd || exit
touch .no_auto_tmux
# The key is attached through the API too, which a client that died after the create has not done.
mkdir -p .ssh
grep -qsF -- "$public_key" .ssh/authorized_keys || printf '\n%s\n' "$public_key" >>.ssh/authorized_keys

# Runs inherit the watchdog's environment, so the instance's key reaches it on stdin.
key=${CONTAINER_API_KEY-} packed=
unset CONTAINER_API_KEY
for name in "${!GPULADDER_W@}"; do
  [[ $name != GPULADDER_W[0-9][0-9][0-9] ]] || { packed+=${!name} && unset "$name"; }
done

if watchdog=$(base64 -d <<<"$packed" | gzip -d); then
  printf 'key=%q\n%s\n' "$key" "$watchdog" | setsid bash >/dev/null 2>&1 &
else
  # With no watchdog, nothing here would ever end the billing.
  printf 'header = "Authorization: Bearer %s"\n' "$key" | curl -fsS -m 20 --retry 8 -K - -A gpuladder-watchdog/1 -X PUT \
    -H 'Content-Type: application/json' -d '{"state":"stopped"}' "$api/api/v0/instances/$CONTAINER_ID/"
fi
command -v curl >/dev/null || { apt-get update -q && apt-get install -qy curl ca-certificates; } || dnf install -y curl
