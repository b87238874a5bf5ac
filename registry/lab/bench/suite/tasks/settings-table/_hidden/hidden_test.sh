set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(grep '^|' README.md | grep -v -- '^[-|: ]*$' | sed -E 's/ *\| */|/g') <<'END'
|name|default|meaning|
|banner||Shown as "welcome" text|
|format|text|One of text\|json|
|host|localhost|Where to listen, as a name or an address|
|retries|3|Tries after the first, with a pause between them|
|workers|4|Requests served at once|
END
grep -q '^|[-|: ]*$' README.md
