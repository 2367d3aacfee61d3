# shellcheck shell=bash disable=SC1091,SC2154
# Runs its arguments as part of the machine whose folder this file is in: with its home and its cards.
folder=${0%/*}
. "$folder/library" || exit
if ! read_claim "$claims/${folder##*-}" || ! watchdog_lives; then
  lock >&2 && read_claim "$claims/${folder##*-}" && tend
  unlock
fi
if [[ $state != held ]]; then
  echo "gpuladder: this machine has given its GPUs back. Its files are in $folder/work." >&2
  exit 68
fi
become_the_machine && exec "$@"
