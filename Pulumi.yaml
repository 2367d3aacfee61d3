name: gpuladder
description: One GPU machine per issue
runtime:
  name: python
  options:
    # Without this, Pulumi hands .venv over to any uv.lock or poetry.lock in a folder above.
    toolchain: pip
    virtualenv: .venv
# Team-wide defaults. Each stack's own settings, in Pulumi.issue-N.yaml, win over them.
# Quote a fraction here: "0.5".
config:
  intent: eval
  ttlDays: 3
