"""What a verdict depends on. It is handed log entries, bytes and a time, and does no I/O."""
