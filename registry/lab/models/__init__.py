"""One interface to models and coding agents, and the map that assigns them to roles."""
