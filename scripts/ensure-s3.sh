#!/usr/bin/env bash
# Installs SeaweedFS, the S3 server of the tests and the benchmark.
exec "$(dirname "$0")/conda-install.sh" seaweedfs 4.18 weed
