#!/bin/sh
# What ssh runs in place of a prompt. An empty answer would count as a wrong password, and a few of those can lock an
# account, so the ssh that asks is ended.
case ${SSH_ASKPASS_PROMPT-}:$1 in
  none:*) ;;
  *passphrase* | *'continue connecting'*) exit 1 ;;
  *)
    echo "gpuladder-prompt it asks: $1" >&2
    kill "$PPID"
    exit 1
    ;;
esac
