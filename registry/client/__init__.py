"""The client: HTTP, settings, the verified log, the content cache and verification."""
