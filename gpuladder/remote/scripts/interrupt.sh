# shellcheck shell=bash
# Signals the process group of one `gpuladder ssh` command, as Ctrl-C in a terminal would. What has left for a group of
# its own, such as tmux, goes on.
: "${call:?}" "${signal:?}"
# The command's shell leads the group. It has put its id in the variable, or else has the variable in its own line.
for _ in {1..20}; do
  leaders=$({
    grep -hszoE -- "^$call/[0-9]+$" /proc/[0-9]*/environ | tr '\0' '\n' | cut -d/ -f2
    grep -lsz -- "^export $call/" /proc/[0-9]*/cmdline | cut -d/ -f3
  } | sort -u)
  for leader in $leaders; do
    kill -s "$signal" -- "-$leader" 2>/dev/null && exit
  done
  sleep 0.1
done
