id: failing-gate
category: workflow
provenance: model-written
tags: [no step helps]
repo:
  folder: _start
issue:
  description: |
    `sh gate.sh FOLDER` runs each script in the folder, and prints "ok NAME" or "FAILED NAME". CI stays
    green when one fails, and a name with a space breaks it. Fix both: it must still run them all, and
    exit with 1 if any failed and 0 otherwise.
verification:
  hidden: _hidden
  test_commands: [bash hidden_test.sh]
solution: |
  sed -i.old -e 's|^ls .*|for path in "$1"/*; do name=${path##*/}|' -e 's|$1/$name|"$path"|' gate.sh
