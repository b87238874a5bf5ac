"""Digests, signatures, log replay and the verdict. Pure: no I/O, no clock, no framework."""
