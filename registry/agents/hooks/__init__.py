"""Coding agents' hooks: which skills an event involves, the decision, and the agents' settings."""
