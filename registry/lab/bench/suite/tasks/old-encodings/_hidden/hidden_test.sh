set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(cat letters/{greeting,offer,reminder,thanks}.txt) <<'END'
Dear José,
Save 5 € on “crème brûlée”
Zoë owes 3 €
Merci à tous
END
