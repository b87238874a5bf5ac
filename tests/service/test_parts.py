"""The service's config, masking and file permissions, which need no second account."""

import base64
import json
import os
import struct
import textwrap
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.errors import InputError, RegistryError
from registry.sdk.file_access import Account, can_read, changeable
from registry.service.config import read_config
from registry.service.secrets import Masker, Secrets, read_secret

RULE = '[[allow]]\ncallers = ["token:ci"]\nnames = "team"\n'
START = 'listen = "127.0.0.1:8701"\n'


def config_of(tmp_path, text, encoding="utf-8"):
    (tmp_path / "runner.toml").write_bytes(text.encode(encoding))
    return read_config(tmp_path / "runner.toml")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (RULE, "socket"),
        (START, "allow"),
        ('listen = "8701"\n' + RULE, "HOST:PORT"),
        (START + RULE + RULE, "repeats"),
        (START + RULE.replace("token:ci", "no-such-account"), "no account"),
        (START + RULE.replace('"team"', '""'), "names"),
        (START + RULE + "netwrok = true", "network"),
        (START + RULE + 'hosts = ["*.example.com"]', "wildcards"),
        (START + RULE + 'hosts = ["example.com"]\nnetwork = true', "whole network"),
        (START + RULE + 'digests = ["sha256:abc"]', "64 hex"),
        (START + RULE + 'secrets = { LD_PRELOAD = "a" }', "no secret may set"),
        (START + RULE + 'secrets = { PATH = "a" }', "no secret may set"),
        (START + RULE + "[limits]\nruns = 0", "runs"),
    ],
)
def test_a_mistake_in_the_config_is_named(tmp_path, text, cause):
    with pytest.raises(InputError) as caught:
        config_of(tmp_path, text)
    assert caught.value.code == "bad_config"
    assert cause in f"{caught.value.message} {caught.value.hint}"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_from_windows_reads_the_same(tmp_path, encoding):
    clean = config_of(tmp_path, START + RULE)
    assert config_of(tmp_path, (START + RULE).replace("\n", "\r\n"), encoding) == clean


def test_the_rule_with_the_longest_prefix_applies_alone(tmp_path):
    narrow = RULE.replace("team", "team/web") + "network = true\n"
    config = config_of(tmp_path, START + narrow + RULE + 'secrets = { A = "a" }')
    assert config.rule_for("token:ci", "team/web/x")[2:4] == ({}, True)
    assert config.rule_for("token:ci", "team/website")[2:4] == ({"A": tmp_path / "a"}, False)
    with pytest.raises(RegistryError, match="No rule"):
        config.rule_for("ci", "team/web")


@pytest.mark.parametrize("data", [b"", b" \n", b"a\0b", b"x" * (2**16 + 1)], ids=len)
def test_a_secret_that_no_variable_can_hold_is_refused(tmp_path, data):
    (tmp_path / "secret").write_bytes(data)
    with pytest.raises(InputError) as caught:
        read_secret(tmp_path / "secret")
    assert caught.value.code == "bad_secret"


@given(st.lists(st.integers(1, 700), min_size=1), st.integers(0, 3000))
def test_masking_does_not_depend_on_how_output_is_split(sizes, padding):
    secret = "tok/en+0123456789"
    forms = [secret.encode(), b"tok%2Fen%2B0123456789", base64.b64encode(secret.encode())[:-1]]
    data, masker, passed = (b"." * padding).join(forms), Masker(Secrets([secret])), b""
    while data:
        sizes.append(size := sizes.pop(0))
        passed, data = passed + masker.feed(data[:size]), data[size:]
    assert passed + masker.feed(b"") == (b"." * padding).join([b"***"] * 3)


@pytest.mark.parametrize("user", [b"me:", b"you:", b"they:"])
def test_a_secret_is_masked_inside_a_basic_header(user):
    masked = Secrets(["tok/en+0123456789"]).masked(base64.b64encode(user + b"tok/en+0123456789"))
    assert b"0123" not in base64.b64decode(masked.partition(b"***")[0] + b"==")
    assert masked.rstrip(b"=").endswith(b"***")


def test_each_line_of_a_key_is_masked():
    secrets = Secrets(["{\nfirst-line-of-key\nsecond-line-of-key\n}"])
    assert secrets.masked(b"{ second-line-of-key }") == b"{ *** }"


LONG = "k/9 ~é>>>???" + "0a1B2c3D4e5F6g7H8i9J" * 3
ENCODINGS = {
    "base64": base64.encodebytes,
    "openssl": lambda data: textwrap.fill(base64.b64encode(data).decode(), 64).encode(),
    "mail": lambda data: base64.encodebytes(data).replace(b"\n", b"\r\n"),
    "yaml": lambda data: base64.encodebytes(data).replace(b"\n", b"\n    "),
    "base64 in json": lambda data: json.dumps(base64.encodebytes(data).decode()).encode(),
    "url-safe": base64.urlsafe_b64encode,
    "xxd -p": lambda data: textwrap.fill(data.hex(), 60).encode(),
    "quote": lambda data: quote(data).encode(),
    "form": lambda data: quote_plus(data).encode(),
    "php": lambda data: json.dumps(data.decode()).replace("/", "\\/").encode(),
}


@pytest.mark.parametrize("encode", ENCODINGS.values(), ids=ENCODINGS)
def test_an_encoded_secret_is_masked_wherever_lines_and_chunks_end(encode):
    secrets = Secrets([LONG])
    for before in range(60):
        data = encode(f"{'.' * before}{LONG}\n".encode())
        size, masker = before % 9 * 10 + 1, Masker(secrets)
        passed = b"".join(masker.feed(data[at : at + size]) for at in range(0, len(data), size))
        assert passed + masker.feed(b"") == secrets.masked(data)
        assert secrets.occur_in(data)
        assert len(secrets.masked(data)) <= len(encode(b"." * (before + 8))) + 8


def test_what_is_held_back_does_not_depend_on_the_secret():
    right = base64.b64encode(LONG.encode())[:76] + b"\n"
    for line, passed in ((right, b""), (b"A" * 76 + b"\n", b""), (right[:20] + b"\n", None)):
        assert Masker(Secrets([LONG])).feed(line) == (line if passed is None else passed)


@pytest.mark.parametrize(
    "secret",
    [
        '{"type": "service_account", "keys": [{"d": "s3cr3t/value"}]}',
        '{"private_key": "first line\\ns3cr3t\\/value\\n"}',
        "[default]\nregion = service_account\naws_secret_access_key = s3cr3t/value\n",
        "export API_TOKEN='s3cr3t/value'\nexport OTHER=1\n",
        "postgres://service_account:s3cr3t%2Fvalue@db/app",
    ],
)
def test_a_value_inside_a_secret_is_masked(secret):
    assert Secrets([secret]).masked(b"service_account s3cr3t/value") == b"service_account ***"


@pytest.mark.parametrize(("text", "value"), [("a\n", "a"), ("a\nb\n", "a\nb\n"), ("a\n\n", "a")])
def test_only_a_secret_of_one_line_loses_its_line_end(tmp_path, text, value):
    (tmp_path / "secret").write_text(text)
    assert read_secret(tmp_path / "secret") == value


def test_access_lists_and_links_count(tmp_path):
    member = Account(54321, {tmp_path.stat().st_gid})
    secret, shared = tmp_path / "secret", tmp_path / "shared"
    secret.touch(0o600)
    shared.mkdir()
    shared.chmod(0o777)
    (shared / "link").symlink_to(secret)
    assert changeable(member, secret) is None
    assert changeable(member, shared / "link") == shared
    assert not can_read(member, secret)
    entries = [(1, 6, 0), (2, 6, member.uid), (4, 0, 0), (16, 6, 0), (32, 0, 0)]
    packed = b"".join(struct.pack("<HHI", *entry) for entry in entries)
    os.setxattr(secret, "system.posix_acl_access", struct.pack("<I", 2) + packed)
    assert changeable(member, secret) == secret
    assert changeable(member._replace(uid=54322), secret) is None
