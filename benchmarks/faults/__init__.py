"""Fault-injection commands: crashes, outages, races and requests over the limits."""
