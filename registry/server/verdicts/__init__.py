"""Verdicts over HTTP, and the health reports that they use."""
