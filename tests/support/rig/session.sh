#!/bin/bash
# The key's forced command. sshd starts sessions in the passwd home, whatever HOME says.
cd "$HOME" || exit
command=${SSH_ORIGINAL_COMMAND-}
unset SSH_ORIGINAL_COMMAND

# A banner would corrupt the protocol, and a real server's internal-sftp prints none.
if [[ $command == */sftp-server* && -x ${command% } ]]; then exec "${command% }"; fi
if [[ -n ${RIG_BANNER-} ]]; then echo "$RIG_BANNER"; fi

# Under sshd, bash reads ~/.bashrc only when it is the outermost shell.
if [[ -n $command ]]; then exec env -u SHLVL "${RIG_SHELL:-/bin/bash}" -c "$command"; fi
exec env -u SHLVL /bin/bash -l
