id: python-two
category: legacy-code
provenance: model-written
tags: [no step helps]
repo:
  folder: _start
issue:
  description: |
    The script `shares` was written for Python 2. Port it, so that `python3 shares` prints exactly
    what it printed there for the same input.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  sed -i.old -e 's/not points.has_key(name)/name not in points/' -e 's/long(/int(/' \
    -e 's/points.keys()/list(points)/' -e 's|100 /|100 //|' \
    -e 's|print \(.*\), int(round.*|print(\1, int(points[name] / 2 + 0.5))|' shares
