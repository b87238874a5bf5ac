"""Benchmarks: cases, frozen cohorts and their trials."""
