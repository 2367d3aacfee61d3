# shellcheck shell=bash
# The AWS part of the watchdog. An instance has no key or role, so it can only power off, which stops it. Its disk
# waits for the reaper.
end() { poweroff; }

# A unit's output goes to the serial console, which EC2 shows. The time tells it from what an earlier boot has left.
leave_word() { echo "gpuladder-word $(date +%s) $1 $2"; }
