set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(python3 baskets.py zoe:oil max:rye zoe:oil ivy:fig max:ham) <<'END'
zoe: oil, oil
max: rye, ham
ivy: fig
END
