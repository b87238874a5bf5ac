id: settings-table
category: feature-addition
provenance: model-written
tags: [a step can help]
repo:
  folder: _start
issue:
  description: |
    Add the settings in settings.csv to the end of README.md, as a Markdown table with the same
    columns, sorted by name. Start and end each line with |. Within a cell, a line break
    becomes a space, and a | is escaped with a backslash.
allowed_edit_paths: [README.md]
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  python3 "$TASK_FOLDER/../../steps/csv-table/csv_table.py" --sort name settings.csv >> README.md
