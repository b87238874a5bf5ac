import sys

orders = [word.split(":") for word in sys.argv[1:]]
baskets: dict[str, list[str]] = dict.fromkeys((customer for customer, _ in orders), [])
for customer, item in orders:
    baskets[customer].append(item)
for customer, items in baskets.items():
    print(f"{customer}: {', '.join(items)}")
