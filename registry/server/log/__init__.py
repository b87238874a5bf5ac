"""The signed log: appending, reading, revocations and history."""
