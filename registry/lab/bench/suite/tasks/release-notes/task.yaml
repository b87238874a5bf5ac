id: release-notes
category: workflow
provenance: model-written
tags: [a step can help]
repo:
  folder: _start
issue:
  description: |
    commits.txt has the subjects of the commits in release 3.0.0. Write NOTES.md: the heading
    `## 3.0.0`, then `### Breaking` (subjects marked with !), `### Added` (feat) and `### Fixed` (fix).
    List each commit once, in the file's order, as `- ` and all the text after its first colon and
    space. Leave out the commits of other kinds.
allowed_edit_paths: [NOTES.md]
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  python3 "$TASK_FOLDER/../../steps/changelog/changelog.py" 3.0.0 < commits.txt > NOTES.md
