"""The Python clients that `registry` exports."""
