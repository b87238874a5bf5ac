"""The runner service: it holds secrets, and gives them to approved steps and never to callers."""
