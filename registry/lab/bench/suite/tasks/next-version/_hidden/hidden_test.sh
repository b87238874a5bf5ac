set -e
rm -- "$0"  # The code under test must not read what is expected of it.
diff - <(grep -h '[0-9]\.[0-9]' project.ini ledger.py README.md deploy/service.conf CHANGELOG.md) <<'END'
version = 2.5.0
needs = tables>=2.4.1
VERSION = "2.5.0"
AGENT = "ledger/2.5.0"
# Ledger 2.5.0
Tested with the printer driver 12.4.1 and the scanner 2.4.10.
image = ledger:v2.5.0
## 2.4.1
END
