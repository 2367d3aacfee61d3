# shellcheck shell=bash
# Prints nvidia-smi's fields $1 for each of our GPUs. It shows a shared computer's others too, unless a cgroup hides them.
our_gpus() {
  local listing index fields
  listing=$(timeout 20 nvidia-smi "--query-gpu=index,$1" --format=csv,noheader,nounits) || { echo "$listing" && return 1; }
  while IFS=', ' read -r index fields; do
    [[ ${CUDA_VISIBLE_DEVICES-} =~ ^[0-9,]+$ && ,$CUDA_VISIBLE_DEVICES, != *,$index,* ]] || echo "$fields"
  done <<<"$listing"
}
