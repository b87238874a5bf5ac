"""Decoding and parsing what people type, and escaping untrusted text. No I/O."""
