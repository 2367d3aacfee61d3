# The sample repository's history, oldest first. Each commit follows the one before it.
- branch: main
  tag: v1
  message: Start the project
  files:
    .gitignore: |
      .venv
    pyproject.toml: |
      [project]
      name = "sample"
      version = "0.1.0"
      requires-python = ">=3.11"
      dependencies = []
    uv.lock: |
      version = 1
      revision = 3
      requires-python = ">=3.11"

      [[package]]
      name = "sample"
      version = "0.1.0"
      source = { virtual = "." }
    train.py: |
      print("training")
- branch: main
  message: Add a README
  files:
    README.md: |
      A sample research project. Run `uv run train.py`.
- branch: feature
  message: Try a new idea
  files:
    train.py: |
      print("training the feature")
