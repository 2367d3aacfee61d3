#!/bin/bash
# A lab login's shell. A question of the hosts lane goes through faulty.sh, under the name of its verb.
[[ $2 =~ echo\ ([A-Za-z0-9+/=]+)\ \| && $(base64 -d <<<"${BASH_REMATCH[1]}") == *$'\n''bash -s' ]] || exec /bin/bash "$@"
script=$(cat)
[[ $script =~ verb=([a-z]+) && -e ${0%/*}/faulty/${BASH_REMATCH[1]} ]] || exec /bin/bash "$@" <<<"$script"
exec "${0%/*}/faulty/${BASH_REMATCH[1]}" "$@" <<<"$script"
