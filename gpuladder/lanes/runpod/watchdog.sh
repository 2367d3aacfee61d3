# shellcheck shell=bash disable=SC2016
# The RunPod part of the watchdog. RunPod gives each pod its id, and a key that works on that pod alone.
: "${api:?}" "${workspace:?}"

[[ -z ${in_cluster-} || -z ${on_volume-} ]] || workspace+=-$RUNPOD_POD_ID

# On a network volume, an earlier pod of this stack may have had the same workspace. Its terms and run are not ours.
[[ -z ${on_volume-} ]] || (
  cd && mkdir -p -- "$workspace/.gpuladder" && cd -- "$workspace/.gpuladder" || exit
  grep -qsxF -- "$RUNPOD_POD_ID" pod || { rm -f terms terms-extras run-phase run-keep stop-time && echo "$RUNPOD_POD_ID" >pod; }
)

# The key goes in on stdin, to stay out of the process list. Prints the body, then the status.
http() {
  printf 'header = "Authorization: Bearer %s"\n' "$RUNPOD_API_KEY" |
    curl -sS -m 20 -K - -A gpuladder-watchdog/1 -H 'Content-Type: application/json' -w ' %{http_code}' "$@"
}

runpod() {
  local query reply pod=$api/v2/pods/$RUNPOD_POD_ID
  case $1 in
    read) query='query($input: PodFilter!) { pod(input: $input) { id } }' ;;
    stop) query='mutation($input: PodStopInput!) { podStop(input: $input) { id } }' ;;
    terminate) query='mutation($input: PodTerminateInput!) { podTerminate(input: $input) }' ;;
  esac
  reply=$(http "$api/graphql" -d "{\"query\":\"$query\",\"variables\":{\"input\":{\"podId\":\"$RUNPOD_POD_ID\"}}}")
  # GraphQL is being retired, and is throttled until then.
  if [[ $reply != *' 200' ]]; then
    if [[ $1 == read ]]; then reply=$(http "$pod"); else reply=$(http "$pod/action" -d "{\"action\":\"$1\"}"); fi
  fi
  [[ $reply == *' 20'[04] && $reply != *'"errors"'* && ($1 != read || $reply == *"$RUNPOD_POD_ID"*) ]]
}

api_works() { runpod read; }

# A pod's own key may not be allowed to delete it. Stopped, it at least no longer bills for its GPUs.
end() {
  runpod "$1" || { [[ $1 == terminate ]] && runpod stop; }
}

# RunPod lets no member of a cluster stop or delete itself. Its watchdog still runs the agent and ends the run at the
# expiry, and leaves the machine to a client or the reaper.
# shellcheck disable=SC2034,SC2154
if [[ -n ${in_cluster-} ]]; then
  can_stop=''
  unset -f api_works
  end() {
    active=$now postponed_to=$((now + grace))
    reopen_queue
  }
fi
