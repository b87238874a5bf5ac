set -e
rm -- "$0"  # The code under test must not read what is expected of it.
names='import cart; print(*sorted(name for name in vars(cart) if "total" in name))'
diff - <(python3 shop.py; python3 -c "$names") <<'END'
total 30 weight 350
{'subtotal': 30, 'total': 25}
largest total 15
net_total subtotal total_weight
END
