"""What is published: content, names, search and the skills index."""
