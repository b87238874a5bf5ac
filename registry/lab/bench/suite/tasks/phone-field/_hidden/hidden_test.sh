set -e
rm -- "$0"  # The code under test must not read what is expected of it.
people='Bo, bo@example.org, 555-0199\nCy,cy@example.org\nDi,di@example.org,\n'
phone='from reader import read; print(read("a,b,12").phone)'
diff - <(printf "$people" | python3 cards.py; python3 -c "$phone") <<'END'
Bo <bo@example.org> tel. 555-0199
Cy <cy@example.org>
Di <di@example.org>
12
END
