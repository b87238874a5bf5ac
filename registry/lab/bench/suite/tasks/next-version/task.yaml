id: next-version
category: multi-file
provenance: model-written
tags: [a step can help]
repo:
  folder: _start
issue:
  description: |
    Release 2.4.1 becomes 2.5.0. Change the project's version wherever it is stated. Leave the
    changelog, and the versions of other software, as they are.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  python3 "$TASK_FOLDER/../../steps/bump-version/bump_version.py" 2.4.1 2.5.0 .
