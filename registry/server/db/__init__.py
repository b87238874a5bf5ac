"""The database: connections, migrations, and the caches that follow its revision."""
