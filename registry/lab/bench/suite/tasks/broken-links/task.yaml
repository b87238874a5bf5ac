id: broken-links
category: bug-fix
provenance: model-written
tags: [a step can help]
repo:
  folder: _start
issue:
  description: |
    The pages under docs/ were sorted into folders, and their links broke. Mend every relative link
    in the Markdown files, with the shortest relative path. Keep anchors, and change nothing else.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  python3 "$TASK_FOLDER/../../steps/fix-links/fix_links.py" --write .
