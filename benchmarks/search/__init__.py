"""How often search puts a right skill first, beside plain BM25: `python -m benchmarks.search`."""
