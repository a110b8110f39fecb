repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, mypy and import directions
        entry: make lint
        language: system
        types: [python]
        pass_filenames: false
