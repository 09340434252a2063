# The hooks use the project's own environment, so they run the same versions as CI.
repos:
  - repo: local
    hooks:
      - id: check
        name: ruff and mypy
        entry: python start.py check
        language: system
        types: [python]
        pass_filenames: false
