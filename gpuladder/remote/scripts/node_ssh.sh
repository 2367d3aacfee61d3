# shellcheck shell=bash disable=SC2154
# Is `ssh`, `scp` and `sftp` for a command on several nodes. OpenSSH would not find a config in a home of ours, and the
# user's own must not be changed. A call that names no node is passed on as it is.
gpuladder_options=()
for gpuladder_word; do
  for gpuladder_ip in $gpuladder_ips; do
    case ${gpuladder_word#*@} in
      "$gpuladder_ip" | "$gpuladder_ip":* | "[$gpuladder_ip]":*) gpuladder_options=(-F "$gpuladder_config") ;;
    esac
  done
done
mapfile -t gpuladder_programs < <(type -aP "${0##*/}")
for gpuladder_program in "${gpuladder_programs[@]}"; do
  [[ $gpuladder_program -ef $0 ]] || exec "$gpuladder_program" "${gpuladder_options[@]}" "$@"
done
echo "gpuladder: the job's environment has no ${0##*/}. Add openssh-client to \`apt\`, or to its image." >&2
exit 127
