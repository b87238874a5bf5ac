id: commonest-error
category: debugging
provenance: model-written
tags: [a step can help]
repo:
  folder: _start
  setup_commands:
    - |
      python3 - > server.log <<'END'
      lines = [
          "INFO served order {0}", "ERROR disk is full", "WARN retrying after ERROR on shard {1}",
          "ERROR order {0} waited {1} ms for a lock", "WARN retrying after ERROR on shard {1}",
          "ERROR order {0} waited {1} ms for a lock", "WARN retrying after ERROR on shard {1}",
      ]
      for n in range(2404):
          print(f"{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}", lines[n % 7].format(n, n % 97))
      END
issue:
  description: |
    Find the most frequent kind of ERROR in server.log. Messages that differ only in their numbers are
    of one kind. In answer.txt write its count, a space, and its message with N for each number.
allowed_edit_paths: [answer.txt]
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  python3 "$TASK_FOLDER/../../steps/count-errors/count_errors.py" server.log | sed -n 1p > answer.txt
