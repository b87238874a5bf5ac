id: old-encodings
category: legacy-code
provenance: model-written
tags: [a step can help]
repo:
  folder: _start
  setup_commands:
    - |
      mkdir letters && cd letters
      printf 'Dear Jos\351,\r\n' > greeting.txt
      printf 'Save 5 \200 on \223cr\350me br\373l\351e\224\r\n' > offer.txt
      printf 'Zo\303\253 owes 3 \342\202\254\n' > reminder.txt
      printf '\357\273\277Merci \303\240 tous\r\n' > thanks.txt
issue:
  description: |
    Some files under letters/ come from an old Windows program, in Windows-1252 or with CRLF. Make all
    of them UTF-8 with LF and no byte order mark, so that every character reads as it was meant.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  python3 "$TASK_FOLDER/../../steps/to-utf8/to_utf8.py" letters/*
