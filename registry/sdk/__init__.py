"""What a user does: publish, sync, approve, install and recover. `Client` is its front."""
