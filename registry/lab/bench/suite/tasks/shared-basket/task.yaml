id: shared-basket
category: debugging
provenance: model-written
tags: [no step helps]
repo:
  folder: _start
issue:
  description: |
    `python3 baskets.py ann:tea bob:jam ann:bun` shows every customer with everyone's items. Find the
    cause and fix it, so that each has only their own.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  sed -i.old 's/dict.fromkeys.*/{customer: [] for customer, _ in orders}/' baskets.py
