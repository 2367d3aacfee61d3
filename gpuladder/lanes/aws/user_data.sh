# shellcheck shell=bash
# An instance's user data. cloud-init runs it on the first boot alone, so it installs itself as systemd units, which
# run it again with one of the verbs at the end.
: "${login:?}" "${public_key?}" "${watchdog_script:?}" "${shutdown_script:?}" "${notice_script:?}"
: "${is_spot?}" "${last_first_boot:?}" "${poll_seconds:?}"
interrupted=${0%/*}/interrupted

metadata() {
  local service=${AWS_EC2_METADATA_SERVICE_ENDPOINT:-http://169.254.169.254} token
  token=$(curl -fs -m 3 -X PUT -H 'X-aws-ec2-metadata-token-ttl-seconds: 60' "${service%/}/latest/api/token") &&
    curl -fs -m 3 -H "X-aws-ec2-metadata-token: $token" "${service%/}/latest/$1"
}

# $1 is its name, $2 what it starts after and so stops before, and the rest its service's keys.
write_unit() {
  printf '%s\n' '[Unit]' "Description=$1" 'Wants=network-online.target' "After=network-online.target $2" \
    '[Service]' 'StandardOutput=journal+console' 'StandardError=journal' "${@:3}" \
    '[Install]' 'WantedBy=multi-user.target' >"/etc/systemd/system/$1.service"
  units+=("$1.service")
}

first_boot() {
  local copy=/var/lib/gpuladder/user-data units=()
  mkdir -p "${copy%/*}" && chmod 700 "${copy%/*}" && cp "$0" "$copy" || return
  # Runs are the watchdog's descendants. By default systemd would end them all if it died, or if one ran out of memory.
  write_unit gpuladder-watchdog '' "ExecStart=/bin/bash $copy start" Restart=always RestartSec=5 \
    KillMode=process OOMPolicy=continue TasksMax=infinity LimitNOFILE=524288 LimitMEMLOCK=infinity
  write_unit gpuladder-shutdown 'gpuladder-watchdog.service docker.service' Type=oneshot RemainAfterExit=yes \
    ExecStart=/bin/true "ExecStop=/bin/bash $copy shutdown" TimeoutStopSec=180
  [[ -z $is_spot ]] || write_unit gpuladder-spot '' "ExecStart=/bin/bash $copy spot"
  systemctl daemon-reload && systemctl enable --now "${units[@]}" || return
  # This late, it is what a spot request has launched in place of a terminated instance. Nobody has asked for it.
  [[ -z $is_spot ]] || (($(date +%s) <= last_first_boot)) || return
  # shellcheck disable=SC2016
  sudo -n -H -u "$login" bash --norc -c '
    cd && umask 077 && mkdir -p .ssh && printf "\n%s\n" "$1" >>.ssh/authorized_keys
  ' authorize "$public_key"
}

# An instance that was extended while it was stopped has newer user data than its copy.
start() {
  for _ in 1 2 3; do
    metadata user-data >"$0.gz" && break
    sleep 1
  done
  gzip -dc "$0.gz" >"$0.new" && grep -q '^watchdog_script=' "$0.new" && mv "$0.new" "$0"
  exec /bin/bash "$0" watch
}

# EC2 starts an interrupted instance again once it has room, by when its run has moved on. One that powers itself off
# stays stopped until somebody resumes it.
await_interruption() {
  if [[ -e $interrupted ]]; then
    rm "$interrupted"
    echo "gpuladder-word $(date +%s) cause preempted"
    poweroff
    return
  fi
  echo "gpuladder-word $(date +%s) cause asked"
  until metadata meta-data/spot/instance-action >/dev/null; do sleep "$poll_seconds"; done
  touch "$interrupted"
  eval "$notice_script"
}

case ${1-} in
  start) start ;;
  watch) eval "$watchdog_script" ;;
  spot) await_interruption ;;
  shutdown) eval "$shutdown_script" ;;
  # Without its watchdog it would bill for ever.
  *) first_boot || poweroff ;;
esac
