"""What a reviewer sees and signs, for the terminal and the browser alike. No I/O."""
