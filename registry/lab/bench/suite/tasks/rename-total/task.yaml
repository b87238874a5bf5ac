id: rename-total
category: refactoring
provenance: model-written
tags: [a step can help]
repo:
  folder: _start
issue:
  description: |
    Rename the function `total` to `net_total` throughout, leaving no alias. What the program prints
    must not change, and `subtotal` and `total_weight` keep their names.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  python3 "$TASK_FOLDER/../../steps/rename-symbol/rename_symbol.py" total net_total .
