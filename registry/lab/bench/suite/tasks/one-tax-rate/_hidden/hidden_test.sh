set -e
rm -- "$0"  # The code under test must not read what is expected of it.
amounts() { python3 -Bc 'from tax import *; print(tax_on(999), gross_of(999), net_of(1199))'; }
rm -rf __pycache__
before=$(amounts)
sed -i.old -E 's/^(TAX_PERCENT.*= )20/\17/' tax.py
diff - <(echo "$before"; amounts) <<'END'
199 1198 999
69 1068 1120
END
