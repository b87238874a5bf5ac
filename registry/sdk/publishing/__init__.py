"""Turning folders and repositories into bundles, and publishing them."""
