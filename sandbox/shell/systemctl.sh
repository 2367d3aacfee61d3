#!/bin/sh
# Keeps the links that enable a unit, and asks the machine's systemd (sandbox/aws/systemd.py) for the rest.
units=$ROOT/etc/systemd/system

ask() {
  answer=$ROOT/run/systemctl-$$
  rm -f "$answer"
  echo "systemctl/$1/$2/$$" >"$MACHINE/signals"
  until [ -s "$answer" ]; do sleep 0.01; done
  read -r state <"$answer"
  rm -f "$answer"
}

require() {
  [ -f "$units/$1" ] && return
  echo "Failed to $verb $1: Unit $1 not found." >&2
  exit 5
}

verb='' now='' quiet='' names=''
for argument; do
  case $argument in
    --now) now=yes ;;
    -q | --quiet) quiet=yes ;;
    -*) ;;
    *) if [ -z "$verb" ]; then verb=$argument; else names="$names $argument"; fi ;;
  esac
done

case $verb in
  poweroff | reboot | halt) exec "$MACHINE/bin/$verb" ;;
  daemon-reload) exit 0 ;;
  enable | disable | mask | start | stop | restart | is-active | is-enabled) ;;
  *)
    echo "Unknown command verb '$verb'." >&2
    exit 1
    ;;
esac

status=0
for name in $names; do
  unit=${name##*/}
  case $unit in *.*) ;; *) unit=$unit.service ;; esac
  case $verb in
    enable)
      case $name in /*) [ "$name" = "$units/$unit" ] || ln -sf "$name" "$units/$unit" ;; esac
      require "$unit"
      sed -n 's/^WantedBy=//p' "$units/$unit" | while read -r target; do
        mkdir -p "$units/$target.wants"
        ln -sf "$units/$unit" "$units/$target.wants/$unit"
      done
      [ -z "$now" ] || ask start "$unit"
      ;;
    disable | mask)
      rm -f "$units"/*.wants/"$unit"
      [ "$verb" = disable ] || ln -sf /dev/null "$units/$unit"
      [ -z "$now" ] || ask stop "$unit"
      ;;
    start | restart) require "$unit" && ask "$verb" "$unit" ;;
    stop) ask stop "$unit" ;;
    is-active)
      ask show "$unit"
      [ "$state" = active ] || status=3
      [ -n "$quiet" ] || echo "$state"
      ;;
    is-enabled)
      state=disabled
      for link in "$units"/*.wants/"$unit"; do [ ! -e "$link" ] || state=enabled; done
      [ "$state" = enabled ] || status=1
      [ -n "$quiet" ] || echo "$state"
      ;;
  esac
done
exit "$status"
