name: own-stack
description: gpuladder's components in a Pulumi program of your own
runtime:
  name: python
  options:
    toolchain: pip
    virtualenv: .venv
