"""Receipts and graph runs, as runners report them."""
