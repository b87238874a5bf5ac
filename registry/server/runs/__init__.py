"""Receipts and graph runs, as clients report them."""
