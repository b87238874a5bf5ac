"""Who is asking: tokens, sessions, passkeys and invitations."""
