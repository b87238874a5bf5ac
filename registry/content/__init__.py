"""What a bundle holds, what a reviewer is shown, and the records that clients send."""
