"""The streaming reader gives what `json` would, wherever its chunks happen to end."""

import base64
import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.core.bundle import Bundle, File
from registry.errors import InputError
from registry.server.catalogue import json_upload

CHUNKS = st.integers(1, 40)
TEXT = st.text('"\\/\n\r\0 :,{u\N{SNAKE}\N{BOM}éd8') | st.text()
ESCAPES = ["\\", "u", "d83d", "de00", r"\ud83d", r"\ude00", r"\u0041", "n", '\\"', "\n", "a", "é"]


def read(body, chunk=1000):
    with patch.object(json_upload, "_CHUNK", chunk):
        return json_upload.read_json_upload(io.BytesIO(body))


def one_file(key, raw):
    return f'{{"files": [{{"{key}": "{raw}", "path": "a"}}]}}'.encode()


@given(
    TEXT,
    st.binary(),
    CHUNKS,
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_spelling_gives_the_same_bundle(text, data, chunk, escaped, encoding, line_end):
    files = [
        {"path": "text", "text": text},
        {"base64": base64.encodebytes(data).decode(), "path": "base64", "executable": True},
    ]
    body = json.dumps({"files": files, "name": "text"}, ensure_ascii=escaped, indent=1)
    name, bundle = read(body.replace("\n", line_end).encode(encoding), chunk)
    expected = Bundle([File("text", text.encode()), File("base64", data, True)])
    assert (name, bundle.digest) == ("text", expected.digest)


@given(st.lists(st.sampled_from(ESCAPES), max_size=6).map("".join), CHUNKS)
def test_text_is_refused_or_read_exactly_as_json_does(raw, chunk):
    body = one_file("text", raw)
    try:
        expected = json.loads(body)["files"][0]["text"].encode()
    except ValueError:
        with pytest.raises(InputError):
            read(body, chunk)
    else:
        assert read(body, chunk)[1].get("a").data == expected


@pytest.mark.parametrize("chunk", [1, 3, 1000])
@pytest.mark.parametrize(
    ("body", "problem"),
    [
        (one_file("text", r"\ud800"), "'a' is not valid Unicode text"),
        (one_file("base64", "QQ==QQ=="), "'a' is not valid base64"),
        (one_file("base64", "QUJ"), "'a' is not valid base64"),
        (one_file("base64", "QU!D"), "'a' is not valid base64"),
        (one_file("text", 'x", "text": "y'), "given twice"),
        (one_file("text", 'x", "base64": "'), "either `text` or `base64`"),
        (one_file("text", "x") + b"{}", "not valid JSON"),
        (one_file("text", "x").replace(b'"x"', b'"\xff"'), "not valid UTF-8"),
        (one_file("path", "x" * 5000), "over 4,096 characters"),
        (b'{"files": [{"path": "a", "text": 0}]}', "must be text"),
        (b'{"files": [{"path": "a", "text": "x', "does not end"),
        (b"", "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(body, problem, chunk):
    with pytest.raises(InputError, match=problem):
        read(body, chunk)
