#!/usr/bin/env bash
# Installs the fine-tuning example's requirements and Ray into the cache folder, for the tests that need the real ones.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=${GPULADDER_TORCH_ENV:-${XDG_CACHE_HOME:-$HOME/.cache}/gpuladder/torch}
[[ -x $folder/bin/python ]] || .venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python "$folder"
.venv/bin/uv pip install --quiet --python "$folder/bin/python" --requirements examples/finetune/requirements.txt ray==2.61.0
# The first import writes the bytecode of just the modules that it needs, which halves every later one.
env -u PYTHONDONTWRITEBYTECODE "$folder/bin/python" -c 'import torch.distributed.run; from transformers import Trainer'
