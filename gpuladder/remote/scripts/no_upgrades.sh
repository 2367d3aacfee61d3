# shellcheck shell=bash
# Ubuntu upgrades packages by itself. Once it has replaced one of NVIDIA's libraries, no CUDA process can start until a
# reboot. The hold also covers an `apt-get upgrade` in `setup`.
(
  mapfile -t installed < <(dpkg-query -W -f '${db:Status-Status} ${Package}\n' '*nvidia*' | sed -n 's/^installed //p')
  ((${#installed[@]})) || exit
  systemctl mask --now apt-daily.timer apt-daily-upgrade.timer
  apt-mark hold "${installed[@]}"
) </dev/null &>/dev/null &
