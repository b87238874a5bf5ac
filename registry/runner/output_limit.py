"""How much of a step's output a caller keeps: the same for `--json`, Python and MCP."""

#: The bytes kept from the start of each stream. A result with less than all is `truncated`.
OUTPUT_LIMIT = 16 * 2**20


def is_output_lost(truncated: bool, stdout: bytes, stderr: bytes) -> bool:
    """Return whether a result lacks output that its caller did not choose to go without.

    Either standard output passed the limit, or a runner service could keep none for a retry.
    """
    return truncated and (len(stdout) >= OUTPUT_LIMIT or not (stdout or stderr))
