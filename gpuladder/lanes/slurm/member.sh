# shellcheck shell=bash disable=SC2034,SC2154,SC2317,SC2329
# What one node of several does differently from a job of one node.
own_workspace=$folder-node$rank
library+=$'\n'"$(printf 'workspace=%q own_node=%q' "$own_workspace" "${nodes[rank]}")"

home_of_node() { echo "$folder-node$1/.home-$SLURM_JOB_ID"; }

# Each node looks up the next one, since a computer's own name often means loopback to itself.
address_of_next_node() {
  local name=${nodes[(rank + 1) % ${#nodes[@]}]} address
  [[ ! $(timeout 30 scontrol show node "$name" 2>/dev/null) =~ NodeAddr=([^[:space:]]+) ]] || name=${BASH_REMATCH[1]}
  address=$name
  [[ $name =~ ^[0-9]+(\.[0-9]+){3}$ ]] || read -r address _ < <(getent ahostsv4 "$name") ||
    { echo "${nodes[rank]} finds no IPv4 address for $name" >&2 && return 1; }
  echo "$address"
}

# The watchdog calls this before it starts. The file tells the client that this node is ready.
join_group() {
  local address
  workspace=$own_workspace
  address=$(address_of_next_node) || exit
  if ((rank == 0)); then watch_as_head; else watch_as_worker; fi
  echo "gpuladder-node $(((rank + 1) % ${#nodes[@]})) $address end" >"$HOME/.gpuladder/next-node"
}

# SLURM sends USR1 to the head alone.
watch_as_head() {
  trap '(echo notice >&"$to_workers") 2>/dev/null; before_the_time_limit' USR1
  trap '(echo notice >&"$to_workers") 2>/dev/null; at_the_end' TERM
}

# The job holds the node whatever it does, so a worker stays until the head ends the job.
watch_as_worker() {
  end() {
    reopen_queue
    active=$now postponed_to=$((now + grace))
  }
  # The head takes this for a session, so that the job does not count as unused while a worker is in use.
  each_turn() {
    ((visited != now && (idle == 0 || active != now))) || { : >"$(home_of_node 0)/.gpuladder/sessions/node$rank"; } 2>/dev/null
  }
  trap '[[ ${phase-} != live ]] || agent notice' USR1
  while read -r _; do kill -USR1 $$; done <&0 &>/dev/null &
}

# A worker's exit fails the step, which ends the job. The head removes the secrets of any worker that has been killed.
leave_group() {
  local other
  ((rank == 0)) || exit 1
  for other in "${!nodes[@]}"; do
    remove_folder "$(home_of_node "$other")"
  done
}
