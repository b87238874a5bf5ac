set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(awk 'NF { $1 = $1; print }' review.txt | LC_ALL=C sort) <<'END'
app/__init__.py: save
app/files.py: PurePath
app/files.py: shutil
app/report.py: OrderedDict
app/report.py: time
END
