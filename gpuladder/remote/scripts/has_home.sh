# shellcheck shell=bash
# Succeeds if the home still has what the bootstrap put there. A container loses it whenever it restarts.
test -e ~/.gpuladder/exports
