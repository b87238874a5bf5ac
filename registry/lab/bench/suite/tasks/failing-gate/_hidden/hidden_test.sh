set -e
rm -- "$0"  # The code under test must not read what is expected of it.
mkdir 'hidden checks'
echo 'exit 3' > 'hidden checks/a b.sh'
echo 'exit 0' > 'hidden checks/c.sh'
gate() { sh gate.sh 'hidden checks' && echo 0 || echo $?; }
diff - <(gate; rm 'hidden checks/a b.sh'; gate) <<'END'
FAILED a b.sh
ok c.sh
1
ok c.sh
0
END
