"""Graphs: workflows of approved steps, gates, models and agents."""
