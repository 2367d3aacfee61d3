# shellcheck shell=bash disable=SC1090,SC1091
# A site's environment, for the job and for whatever is installed on the login node in its stead.
: "${workspace:?}" "${from_login?}" "${modules?}"

# A site may export nothing to its jobs.
restore_login_variables() {
  local entries entry name
  eval "entries=($from_login)"
  for entry in "${entries[@]}"; do
    name=${entry%%=*}
    if [[ $name == PATH && :$PATH: != *:"${entry#*=}":* ]]; then
      export PATH=${entry#*=}:$PATH
    elif [[ -z ${!name-} ]]; then
      export "${entry?}"
    fi
  done
  export PATH
}

# With the user's real home, which may hold modules of their own. Some versions exit 0 when a module is unknown.
load_modules() {
  local file line said path=$PATH
  [[ -n $modules ]] || return 0
  for file in "${MODULESHOME-}/init/bash" /etc/profile.d/{modules,lmod,z00_lmod}.sh /etc/profile; do
    declare -F module >/dev/null || [[ ! -r $file ]] || . "$file" &>/dev/null </dev/null
  done
  [[ :$PATH: == *:"$path":* ]] || PATH=$path:$PATH
  declare -F module >/dev/null || { echo "gpuladder-failed $HOSTNAME has no \`module\` command" && return 1; }
  while read -r line; do
    if ! said=$(eval "$line" 2>&1 </dev/null) || [[ $said == *ERROR* ]]; then
      echo "gpuladder-failed \`$line\` failed on $HOSTNAME: ${said//$'\n'/ }"
      return 1
    fi
    eval "$line" &>/dev/null </dev/null
  done <<<"$modules"
}
