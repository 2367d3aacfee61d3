# shellcheck shell=bash
# The user's last word before a deletion.
: "${command:?}"
as_user "$command"
