set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(awk 'NF { $1 = $1; print }' answer.txt) <<'END'
686 order N waited N ms for a lock
END
