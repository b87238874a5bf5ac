"""The `graph` and `bench` commands, which the command table loads by name."""
