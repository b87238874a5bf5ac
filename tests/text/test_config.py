import pytest

from registry.errors import InputError
from registry.text.config import parse_json, parse_toml


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_encodings_and_line_ends_read_alike(encoding):
    assert parse_toml('a = """é\r\nb"""\r\n'.encode(encoding), "f") == {"a": "é\nb"}
    assert parse_json('{"a":\r\n"é"}'.encode(encoding), "f") == {"a": "é"}


@pytest.mark.parametrize("depth", [100, 50_000])
def test_deep_nesting_is_bad_input(depth):
    nested = b"[" * depth + b"]" * depth
    cases = [
        (parse_json, nested),
        (parse_toml, b"a=" + nested),
        (parse_toml, b"a." * depth + b"a=1"),
    ]
    for parse, data in cases:
        with pytest.raises(InputError, match="nested"):
            parse(data, "f")
