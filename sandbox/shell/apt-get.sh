#!/bin/sh
echo "apt-get: the sandbox installs no system packages" >&2
exit 100
