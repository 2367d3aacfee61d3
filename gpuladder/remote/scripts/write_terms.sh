# shellcheck shell=bash
# Gives the watchdog new terms. Unless it is to replace them, it reports the terms that are there and writes none.
: "${workspace:?}" "${terms:?}" "${extras:?}" "${replace?}"
set -e
cd
mkdir -p -- "$workspace/.gpuladder"
cd -- "$workspace/.gpuladder"
if [[ -z $replace && -s terms ]]; then
  echo "gpuladder-result $(cat terms)"
  exit
fi
echo "$terms" >terms.new
mv terms.new terms
echo "$extras" >terms-extras.new
mv terms-extras.new terms-extras
