"""Installing approved skills in a folder, and verifying them there."""
