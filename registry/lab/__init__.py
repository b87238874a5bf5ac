"""Graphs, models and benchmarks. No other package imports it."""
