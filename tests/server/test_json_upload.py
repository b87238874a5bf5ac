"""Small bundles are uploaded as JSON, and large ones as archives."""

import base64
import io
import json
import subprocess
import tarfile
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.content.bundles.archives import read_archive
from registry.core.bundle import MAX_FILE_BYTES, Bundle, File
from registry.errors import InputError, TooLargeError
from registry.sdk.publishing.publish import publish
from registry.server.catalogue import json_upload

TEXT = st.text('"\\/\n\r\0 :,{u\N{SNAKE}\N{BOM}éd8') | st.text()
ESCAPES = ["\\", "u", "d83d", "de00", r"\ud83d", r"\ude00", r"\u0041", "n", '\\"', "\n", "a", "é"]


def read(body):
    return json_upload.read_json_upload(io.BytesIO(body))


def one_file(key, raw):
    return f'{{"files": [{{"{key}": "{raw}", "path": "a"}}]}}'.encode()


@given(
    TEXT,
    st.binary(),
    st.booleans(),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_any_spelling_gives_the_same_bundle(text, data, escaped, encoding, line_end):
    files = [
        {"path": "text", "text": text},
        {"base64": base64.encodebytes(data).decode(), "path": "base64", "executable": True},
    ]
    body = json.dumps({"files": files, "name": "text"}, ensure_ascii=escaped, indent=1)
    name, bundle = read(body.replace("\n", line_end).encode(encoding))
    expected = Bundle([File("text", text.encode()), File("base64", data, True)])
    assert (name, bundle.digest) == ("text", expected.digest)


@given(st.lists(st.sampled_from(ESCAPES), max_size=6).map("".join))
def test_text_is_refused_or_read_exactly_as_json_does(raw):
    body = one_file("text", raw)
    try:
        expected = json.loads(body)["files"][0]["text"].encode()
    except ValueError:
        with pytest.raises(InputError):
            read(body)
    else:
        assert read(body)[1].get("a").data == expected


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
        (b"[" + b"{}," * 70_000 + b"{}]", "more than a list of"),
        (b'{"files": [{"path": "a", "text": 0}]}', "must be text"),
        (b'{"files": [{"path": "a", "text": "x', "not valid JSON"),
        (b"", "not valid JSON"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_mistakes_are_named(body, problem):
    with pytest.raises(InputError, match=problem):
        read(body)


def test_commas_within_a_file_are_not_counted():
    assert len(read(one_file("text", "," * 200_000))[1].get("a").data) == 200_000


def test_json_over_the_limit_is_refused_and_pointed_to_archives(sqlite_registry):
    files = [{"path": "a", "text": "a" * json_upload.MAX_JSON_BYTES}]
    with closing(sqlite_registry.session()) as session:
        with pytest.raises(TooLargeError) as refusal:
            session.api.publish("large", files, None, [])
        assert "tar.gz" in refusal.value.hint
        assert list(session.api.scripts()) == []


def test_the_client_publishes_the_largest_bundle_with_no_file_left_out(sqlite_registry):
    paths = ["C:/a.bin", "__MACOSX/b.bin", "c/._c.bin", "d/.DS_Store"]
    data = b"\0\5\26\7".ljust(MAX_FILE_BYTES, b"\0")
    bundle = Bundle(File(path, data, path < "a") for path in paths)
    with closing(sqlite_registry.session()) as session:
        assert publish(session, "large", bundle).digest == bundle.digest


@pytest.mark.parametrize(
    ("name", "kind", "size", "code"),
    [
        ("../a", tarfile.REGTYPE, 0, "bad_path"),
        ("a", tarfile.SYMTYPE, 0, "bad_archive"),
        ("a", tarfile.REGTYPE, MAX_FILE_BYTES + 1, "too_large"),
    ],
)
def test_an_exact_archive_is_held_to_a_bundles_rules(name, kind, size, code):
    member = tarfile.TarInfo(name)
    member.type, member.size = kind, size
    with pytest.raises(InputError) as refusal:
        read_archive(io.BytesIO(member.tobuf() + bytes(size + 2048)), exact=True)
    assert refusal.value.code == code


def test_an_exact_archive_may_be_made_from_the_current_folder(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/.DS_Store").write_text("kept")
    archive = subprocess.check_output(["tar", "-czf", "-", "-C", tmp_path, "."])
    bundle = read_archive(io.BytesIO(archive), exact=True)
    assert list(bundle) == [File("a/.DS_Store", b"kept")]
