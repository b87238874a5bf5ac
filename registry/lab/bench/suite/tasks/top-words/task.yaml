id: top-words
category: feature-addition
provenance: model-written
tags: [no step helps]
repo:
  folder: _start
issue:
  description: |
    Give words.py an option, --top N, that prints only the N most frequent words, the most frequent
    first and ties in alphabetical order. Without it, the output must stay as it is.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  sed -i.old -e 's/^args = /parser.add_argument("--top", type=int); &/' \
    -e 's/in counts:/in counts if args.top is None else sorted(counts, key=lambda c: -c[1])[: args.top]:/' words.py
