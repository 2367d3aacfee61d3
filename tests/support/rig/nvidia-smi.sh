#!/bin/bash
count=$(<"${BASH_SOURCE[0]%/*}/../gpus")
name="NVIDIA H100 80GB HBM3"

visible=()
for ((index = 0; index < count; index++)); do
  if [[ ,${CUDA_VISIBLE_DEVICES-$index}, == *,$index,* ]]; then visible+=("$index"); fi
done
if ((${#visible[@]} == 0)); then
  echo "No devices were found"
  exit 6
fi

fields=() format=
for argument; do
  case $argument in
    -L | --list-gpus) ;;
    --query-gpu=*) IFS=', ' read -ra fields <<<"${argument#*=}" ;;
    --format=*) format=${argument#*=} ;;
    *)
      echo "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help."
      exit 2
      ;;
  esac
done

if ((${#fields[@]} == 0)); then
  for index in "${visible[@]}"; do
    printf 'GPU %d: %s (UUID: GPU-00000000-0000-0000-0000-%012d)\n' "$index" "$name" "$index"
  done
  exit
fi

mebibytes=" MiB" percent=" %"
if [[ $format == *nounits* ]]; then mebibytes='' percent=''; fi
if [[ $format != *noheader* ]]; then
  printf -v row ', %s' "${fields[@]}"
  echo "${row:2}"
fi
for index in "${visible[@]}"; do
  row=
  for field in "${fields[@]}"; do
    case $field in
      index) row+=", $index" ;;
      name) row+=", $name" ;;
      memory.total) row+=", 81559$mebibytes" ;;
      utilization.gpu) row+=", 0$percent" ;;
      *)
        echo "Field \"$field\" is not a valid field to query."
        exit 2
        ;;
    esac
  done
  echo "${row:2}"
done
