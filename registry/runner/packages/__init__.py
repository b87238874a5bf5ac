"""Third-party packages on this machine: running uv and npm, and the environments they build."""
