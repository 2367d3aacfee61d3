#!/bin/sh
if [ "$LANE" = runpod ]; then
  echo "System has not been booted with systemd as init system (PID 1). Can't operate." >&2
  exit 1
fi
signal=poweroff
[ "${0##*/}" = reboot ] && signal=reboot
for argument; do
  case $argument in
    -c) exit 0 ;;
    -r | --reboot) signal=reboot ;;
  esac
done
echo "$signal" >"$MACHINE/signals"
