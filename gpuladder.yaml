# yaml-language-server: $schema=gpuladder.schema.json
# `gpuladder make` runs what is out of date. With --dry-run it says what, why, and for how much.
defaults:
  gpu: 24GB+
  maxPrice: 2
jobs:
  train:
    run: python scripts/example.py
