# shellcheck shell=bash disable=SC2154
# Stands for the command of a job with `cluster: ray`. It never runs `ray stop`, which would end a colleague's Ray too:
# the agent ends what has been started here.
gpuladder_fail() {
  echo "gpuladder: $1" >&2
  exit "${2:-1}"
}

gpuladder_head_listens() { (: <>"/dev/tcp/$gpuladder_head/$gpuladder_port") 2>/dev/null; }

gpuladder_start_the_head() {
  local log=$gpuladder_folder/start-0.log
  # Without this file Ray asks three clouds' metadata servers where it is, even with its usage statistics off.
  [[ -e ~/ray_bootstrap_config.yaml ]] || echo '{}' >~/ray_bootstrap_config.yaml
  # A Ray that lacks the extra `client` refuses this option.
  ! python -c 'import grpc' 2>/dev/null || set -- "$@" "--ray-client-server-port=$gpuladder_client_port"
  ray start --head "--port=$gpuladder_port" --dashboard-host=127.0.0.1 "--dashboard-port=$gpuladder_dashboard_port" \
    "$@" &>"$log" ||
    { cat "$log" && gpuladder_fail "Ray could not be started on the head."; }
  ((gpuladder_nodes == 1)) || python -c '
import sys, time, ray
wanted, seconds = map(int, sys.argv[1:])
until = time.monotonic() + seconds
ray.init(logging_level="ERROR", log_to_driver=False)
while len(joined := [it["NodeManagerAddress"] for it in ray.nodes() if it["Alive"]]) < wanted:
    if time.monotonic() > until:
        sys.exit("gpuladder: after %d s, only %d of %d nodes have joined Ray: %s." % (seconds, len(joined), wanted, ", ".join(joined)))
    time.sleep(0.2)' "$gpuladder_nodes" "$gpuladder_seconds" || exit
  echo "gpuladder: Ray is up at $RAY_ADDRESS. Nodes: $gpuladder_nodes."
}

# How the command has ended is for the head to report, so a worker fails only if its Ray ends while the head's runs.
gpuladder_be_a_worker() {
  local log=$gpuladder_folder/start-$gpuladder_rank.log until=$((SECONDS + gpuladder_seconds)) ray
  until gpuladder_head_listens; do
    ((SECONDS < until)) || gpuladder_fail "after $gpuladder_seconds s, the head's Ray does not answer at $RAY_ADDRESS."
    sleep 0.2
  done
  ray start --block "--address=$RAY_ADDRESS" "$@" &>"$log" &
  ray=$!
  while gpuladder_head_listens; do
    kill -0 "$ray" 2>/dev/null || { cat "$log" && gpuladder_fail "Ray has ended on this node."; }
    sleep 0.5
  done
  exit 0
}

command -v ray >/dev/null ||
  gpuladder_fail "\`cluster\` is ray, but the job's environment has no Ray. Add \`ray\` to its requirements, or use an image that has it." 127
# shellcheck disable=SC2174
{ mkdir -p -m 700 -- "$gpuladder_folder" && [[ -O $gpuladder_folder ]]; } ||
  gpuladder_fail "Ray's folder $gpuladder_folder could not be made."
export RAY_ADDRESS=$gpuladder_head:$gpuladder_port RAY_USAGE_STATS_ENABLED=${RAY_USAGE_STATS_ENABLED-0}
# Whoever reaches Ray's ports can run code, and a borrowed computer has other users. Ray reads these since 2.52.
[[ ${RAY_AUTH_MODE-} ]] || export RAY_AUTH_MODE=token RAY_AUTH_TOKEN=$gpuladder_token
# Or Ray would change a loopback address for the one that leads to the internet. A worker refuses to start with it.
[[ -z $gpuladder_on_loopback || $gpuladder_rank != 0 ]] || export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
# With a port of 0 the kernel chooses one. Ray's fixed ones would be taken by a second Ray on the computer.
gpuladder_options=(
  "--node-ip-address=$gpuladder_ip" "--num-cpus=$gpuladder_cpus" "--num-gpus=$gpuladder_gpus" "--temp-dir=$gpuladder_folder"
  --min-worker-port=0 --max-worker-port=0 --dashboard-agent-listen-port=0
)
((gpuladder_rank == 0)) || gpuladder_be_a_worker "${gpuladder_options[@]}"
gpuladder_start_the_head "${gpuladder_options[@]}"
eval -- "$gpuladder_command"
