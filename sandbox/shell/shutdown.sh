#!/bin/sh
if [ "$LANE" = runpod ] || [ "$LANE" = vast ]; then
  echo "System has not been booted with systemd as init system (PID 1). Can't operate." >&2
  exit 1
fi
signal=poweroff
[ "${0##*/}" = reboot ] && signal=reboot
# On EC2 a halt leaves the instance running.
[ "$LANE ${0##*/}" = "aws halt" ] && signal=halt
for argument; do
  case $argument in
    -c) exit 0 ;;
    -p | -P | --poweroff) signal=poweroff ;;
    -H | --halt) [ "$LANE" != aws ] || signal=halt ;;
    -r | --reboot) signal=reboot ;;
  esac
done
echo "$signal" >"$MACHINE/signals"
