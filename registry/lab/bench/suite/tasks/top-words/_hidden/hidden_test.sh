set -e
rm -- "$0"  # The code under test must not read what is expected of it.
count() { echo 'pear Fig plum fig plum date plum Date' | python3 words.py "$@"; }
diff - <(count --top 2; count --top 0; count; count --top 9 | tail -n 1) <<'END'
plum 3
date 2
date 2
fig 2
pear 1
plum 3
pear 1
END
