# shellcheck shell=bash
# The Vast.ai part of the watchdog. `key` works on this instance alone.
# Vast.ai tells neither when an instance last started nor who stopped it, so that goes in its label: see label.py.
: "${api:?}" "${key?}" "${workspace:?}"
label_head='' started='' state='' new_serial=0 new_expiry=0 label_tries=0 found_work=''

# The key goes in on stdin, to stay out of the process list. curl waits out a 429.
vast() {
  local reply
  reply=$(printf 'header = "Authorization: Bearer %s"\n' "$key" |
    curl -fsS -m 20 --retry 3 -K - -A gpuladder-watchdog/1 -H 'Content-Type: application/json' -X "$1" ${2:+-d "$2"} \
      "$api/api/v0/instances/$CONTAINER_ID/") && [[ ! $reply =~ \"success\":\ *false ]] && echo "$reply"
}

api_works() {
  local reply ours='"label": *"([^";]+);([0-9]+),([a-z]+),([0-9]+),([0-9]+)"'
  reply=$(vast GET) && [[ $reply == *"$CONTAINER_ID"* ]] || return
  [[ $reply =~ $ours && -z $label_head ]] || return 0
  label_head=${BASH_REMATCH[1]} started=${BASH_REMATCH[2]} state=${BASH_REMATCH[3]}
  new_serial=${BASH_REMATCH[4]} new_expiry=${BASH_REMATCH[5]}
  # A client that asks for a start has written its time.
  [[ $state == asked ]] || started=${booted:?}
  state=unreported
}

write_label() {
  [[ -n $label_head ]] && vast PUT "{\"label\":\"$label_head;$started,$1,$new_serial,$new_expiry\"}" >/dev/null && state=$1
}

# The terms were changed while it was stopped, and it was then started by no client of ours.
lacks_new_terms() {
  local serial
  serial=$(cd && cut -d ' ' -f 1 -- "$workspace/.gpuladder/terms-extras" 2>/dev/null)
  [[ $serial =~ ^[0-9]+$ ]] || serial=0
  ((new_serial > serial))
}

each_turn() {
  # The key may not be allowed to set the label.
  [[ $state != unreported ]] || ((++label_tries > 5 && label_tries % 30)) || write_label up
  ((new_serial == 0)) || ! lacks_new_terms || expires=$((new_expiry > expires ? new_expiry : expires))
}

leave_word() {
  [[ $1 != work ]] || found_work=$2
}

ask_to_stop() { vast PUT '{"state":"stopped"}' >/dev/null; }

end() {
  # Without the label, or the guard that new terms may have, it is only stopped.
  [[ -n $label_head ]] || api_works
  [[ $1 == terminate && -n $label_head ]] && ! lacks_new_terms && vast DELETE >/dev/null && return
  if [[ $found_work == no ]]; then write_label clean; else write_label self; fi
  # The label has used up this second's call, and a curl older than 7.66 does not wait for the next.
  ask_to_stop || { sleep 2 && ask_to_stop; } && return
  # It goes on running, so the label must not go on saying that it holds no work.
  state=unreported label_tries=0
}
