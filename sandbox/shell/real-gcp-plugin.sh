#!/bin/sh
# The gcp plugin asks Google who it is, whatever its endpoint. As its proxy, the sandbox refuses that.
unset NO_PROXY no_proxy https_proxy
HTTPS_PROXY=$SANDBOX_URL exec "$PLUGIN" "$@"
