#!/bin/sh
# Gives no privilege, but resets the environment as sudo does.
user=root
while getopts nHu: option; do
  case $option in
    u) user=$OPTARG ;;
    n | H) ;;
    *) exit 1 ;;
  esac
done
shift $((OPTIND - 1))
if [ $# -eq 0 ]; then
  echo "usage: sudo [-n] [-H] [-u user] [--] command" >&2
  exit 1
fi
if [ "${1##*/}" = apt-get ]; then
  exec "$MACHINE/bin/apt-get"
fi
exec env -i PATH="$MACHINE_PATH" HOME="$MACHINE/home" USER="$user" LOGNAME="$user" SHELL="$LOGIN_SHELL" \
  SUDO_USER="${USER:-root}" UV_PYTHON_DOWNLOADS=never \
  http_proxy="$SANDBOX_URL" https_proxy="$SANDBOX_URL" no_proxy=127.0.0.1 GCE_METADATA_HOST="$GCE_METADATA_HOST" \
  ${AWS_EC2_METADATA_SERVICE_ENDPOINT:+"AWS_EC2_METADATA_SERVICE_ENDPOINT=$AWS_EC2_METADATA_SERVICE_ENDPOINT"} \
  SANDBOX_MARKER="$SANDBOX_MARKER" SANDBOX_MACHINE_MARKER="$SANDBOX_MACHINE_MARKER" "$@"
