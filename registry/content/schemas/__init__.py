"""The records that clients send and the server stores."""
