"""The MCP server: the Python API as five tools, with answers that fit an agent's context."""
