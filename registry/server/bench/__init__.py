"""Cohorts, attempts at their trials, and their reports."""
