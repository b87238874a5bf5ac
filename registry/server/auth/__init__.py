"""Authentication: tokens, sessions, passkeys and invitations."""
