"""Living inside a coding agent: hooks, their set-up, and the MCP server."""
