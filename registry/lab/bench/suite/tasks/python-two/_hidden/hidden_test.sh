set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(printf 'kim 1\nal 2\nkim 4\njo 2\n' | python3 shares) <<'END'
al 22 1
jo 22 1
kim 55 3
END
