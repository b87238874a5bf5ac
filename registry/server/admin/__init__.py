"""Operating a server: backups, repairs, the webhook and probes."""
