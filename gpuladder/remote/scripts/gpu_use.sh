# shellcheck shell=bash disable=SC1090
# A line for each of our cards: how busy it is, the memory in use, and all its memory.
[[ ! -e ~/.gpuladder/session.sh ]] || . ~/.gpuladder/session.sh
# Looking is no reason to keep a machine.
rm -f ~/.gpuladder/sessions/{$$,$PPID,"${GPULADDER_SESSION:-none}"}
our_gpus utilization.gpu,memory.used,memory.total | sed 's/^/gpuladder-gpu /'
