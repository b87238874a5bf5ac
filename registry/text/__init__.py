"""Reading what people type, and showing untrusted text safely. No I/O."""
