"""What a user does with a session: publish, sync, approve, install and recover."""
