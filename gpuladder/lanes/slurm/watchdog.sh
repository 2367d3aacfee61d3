# shellcheck shell=bash
# The SLURM part of the watchdog. The watchdog is the job, so the job ends when it exits. The scratch folder stays.
end() { exit 0; }
