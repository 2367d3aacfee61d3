# shellcheck shell=bash
# Runs one command on a cluster's login node. Its output, its status and the node's time are framed, because the
# user's start-up files may print anything before and after.
: "${command:?}" "${input?}" "${folder?}" "${unset_prefixes?}" "${variable:?}"
for prefix in $unset_prefixes; do
  for name in $(compgen -e "$prefix"); do unset "$name"; done
done
export "${variable?}"
echo '<gpuladder>'
{
  { [[ -z $folder ]] || { mkdir -p "$folder" && cd "$folder"; }; } && eval "timeout 100 $command"
} <<<"$input" 2>&1
printf '\n</gpuladder %s %s>\n' $? "$(date +%s)"
