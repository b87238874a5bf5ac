id: lost-updates
category: code-review
provenance: model-written
tags: [no step helps]
repo:
  folder: _start
issue:
  description: |
    Review stock.py, and change no code. Each function should leave its arguments unchanged. In
    review.txt, list the name of each function that does not, one on a line, and nothing else.
allowed_edit_paths: [review.txt]
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  printf 'with_batch\nall_batches\n' > review.txt
