#!/bin/bash
# Runs finetune.py under Accelerate on each node of a run: `on_nodes.sh LR STEPS`.
set -eu
# --multi_gpu is Accelerate's word for several processes, also on CPUs. --num_processes counts those of all nodes.
exec accelerate launch --multi_gpu \
  --num_machines "$GPULADDER_NODES" --machine_rank "$GPULADDER_NODE_RANK" \
  --num_processes $((GPULADDER_NODES * PET_NPROC_PER_NODE)) \
  --main_process_ip "$MASTER_ADDR" --main_process_port "$MASTER_PORT" \
  finetune.py "$@"
