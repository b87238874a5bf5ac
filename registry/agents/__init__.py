"""Integration with coding agents: hooks, their set-up, and the MCP server."""
