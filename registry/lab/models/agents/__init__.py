"""One adapter for each coding agent, and the code that runs them."""
