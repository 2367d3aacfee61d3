# shellcheck shell=bash
# Runs a script in the user's own login. Its output and status, the time and the user are framed, because start-up
# files may print anything before and after.
: "${script:?}"
echo '<gpuladder>'
(eval "$script") </dev/null 2>&1
printf '\n</gpuladder %s %(%s)T %s>\n' $? -1 "$(id -un)"
