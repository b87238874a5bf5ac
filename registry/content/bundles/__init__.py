"""What a bundle holds and declares: step.toml, scripts, metadata and archives. No I/O."""
