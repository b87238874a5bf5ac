id: dead-imports
category: code-review
provenance: model-written
tags: [a step can help]
repo:
  folder: _start
issue:
  description: |
    Review the imports under app/, and change no code. In review.txt, list each imported name that its
    file neither uses nor exports, one on a line, like `app/example.py: name`.
allowed_edit_paths: [review.txt]
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  python3 "$TASK_FOLDER/../../steps/unused-imports/unused_imports.py" app > review.txt
