# shellcheck shell=bash disable=SC2016
# The end of a VM's shutdown script. However it is stopped, it says whether it holds a person's commits or edits.
: "${login:?}" "${work_script:?}"
case $(sudo -n -H -u "$login" timeout 60 bash --norc -c 'eval "$(cat)"' <<<"$work_script") in
  *'gpuladder-work none') leave_word work no ;;
  *'gpuladder-work some') leave_word work yes ;;
esac
exit 0
