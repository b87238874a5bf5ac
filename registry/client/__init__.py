"""The client: HTTP, settings, the verified log, the content cache and verification."""

#: How old, in seconds, the cached log may be for an offline verdict.
DEFAULT_MAX_AGE = 7 * 24 * 60 * 60
