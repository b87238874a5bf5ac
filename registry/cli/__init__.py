"""The `registry` command. It parses arguments, calls the other packages and prints the result."""
