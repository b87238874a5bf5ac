"""Speed benchmarks, against peer tools and against a smaller registry."""
