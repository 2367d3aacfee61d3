# shellcheck shell=bash
# git, uv, and the environment that every later shell gets.
set -euo pipefail
: "${workspace:?}" "${folder:?}" "${session:?}" "${uv_installer:?}"

mkdir -p .gpuladder/sessions
mkdir -p -- "$workspace/.gpuladder" 2>/dev/null ||
  { sudo -n mkdir -p -- "$workspace/.gpuladder" && sudo -n chown "$(id -u)" -- "$workspace" "$workspace/.gpuladder"; }
workspace=$(cd -- "$workspace" && pwd)
case $(stat -f -c %T "$workspace/" 2>/dev/null) in
  fuse* | nfs* | lustre | gpfs | ceph | smb*) network=yes ;;
  *) network= ;;
esac
printf 'GPULADDER_WORKSPACE=%q\nGPULADDER_CHECKOUT=%q\nGPULADDER_NETWORK_DISK=%q\n%s' \
  "$workspace" "$workspace/$folder" "$network" "$session" >.gpuladder/session.new
mv .gpuladder/session.new .gpuladder/session.sh

# First in the file, because a stock .bashrc returns early in a shell that is not interactive.
hook='. ~/.gpuladder/session.sh'
touch .bashrc
if ! grep -qxF "$hook" .bashrc; then
  { echo "$hook" && cat .bashrc; } >.gpuladder/bashrc.new
  cat .gpuladder/bashrc.new >.bashrc
  rm .gpuladder/bashrc.new
fi
# shellcheck source=components/steps/session.sh
. .gpuladder/session.sh

if ! command -v git >/dev/null; then
  as_root=(sudo -n)
  ((EUID)) || as_root=()
  "${as_root[@]}" apt-get -o DPkg::Lock::Timeout=300 update -q
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300 install -qy git
fi
if ! command -v uv >/dev/null; then
  curl -fsSL --retry 3 -- "$uv_installer" | UV_INSTALL_DIR=$HOME/.local/bin UV_NO_MODIFY_PATH=1 sh
fi
git --version
uv --version
