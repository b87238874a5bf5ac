"""Models and coding agents behind one call, and the map of which plays each role."""
