"""The review queue, and the pages where approvals and trust changes are signed."""
