name: gpuladder
description: One GPU machine per issue
runtime:
  name: python
  options:
    virtualenv: .venv
# Team-wide defaults. Each stack's own settings, in Pulumi.issue-N.yaml, win over them.
config:
  intent: eval
  ttlDays: 3
