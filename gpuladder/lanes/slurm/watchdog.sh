# shellcheck shell=bash disable=SC2154
# The SLURM part of the watchdog. The watchdog is the job, so the job ends when it exits. The scratch folder stays.
end() { exit 0; }

# SLURM sends USR1 shortly before the time limit, and TERM when it ends the job. A run can then go on in another job.
before_the_time_limit() {
  [[ ${phase-} != live ]] || { agent notice; [[ -n ${keep-} ]] || exit 0; }
}

at_the_end() {
  [[ ${phase-} != live ]] || agent notice
  exit
}

trap before_the_time_limit USR1
trap at_the_end TERM
! declare -F join_group >/dev/null || join_group
