"""Exported entries pass the real `ssh-keygen -Y verify`."""

import hashlib
import json
import subprocess

import pytest

from registry.core import signatures, ssh
from registry.core.signatures import LOG_NAMESPACE
from registry.sdk.log_export import ssh_export
from registry.testing.keys import SoftwareKey
from tests.support.history import ORIGIN, V1, History
from tests.support.programs import require


@pytest.fixture
def openssh_accepts(tmp_path):
    def verify(exported, statement):
        (tmp_path / "signers").write_text(exported.allowed_signer, encoding="utf-8")
        (tmp_path / "sig").write_text(exported.signature)
        command = [require("ssh-keygen"), "-Y", "verify", "-n", "registry-log-v1"]
        command += ["-f", "signers", "-s", "sig", "-I", exported.principal]
        done = subprocess.run(command, input=statement, cwd=tmp_path, capture_output=True)
        return done.returncode == 0

    return verify


def reshaped(history, *, flags=0, extensions=b"", client=lambda data: data):
    """Append an approval whose assertion is valid, but laid out differently."""
    entry = history.entry(history.approval(V1))
    header, client_data, _ = signatures.read_passkey_signature(entry.signature)
    header = header[:32] + bytes([header[32] | flags]) + header[33:] + extensions
    client_data = client(client_data)
    raw = history.keys["ann"]._sign(header + hashlib.sha256(client_data).digest())
    history.append(entry._replace(signature=signatures.passkey_signature(header, client_data, raw)))
    return history.entries[-1]


@pytest.mark.parametrize("kind", [(ORIGIN, "ES256"), (None, "ES256"), (None, "EdDSA")])
def test_openssh_accepts_each_entry_and_no_other_statement(kind, openssh_accepts):
    history = History(first_key=SoftwareKey(*kind))
    history.approve(V1)
    for entry in history.entries:
        exported = ssh_export(entry, history.trust)
        assert openssh_accepts(exported, entry.data)
        assert not openssh_accepts(exported, entry.data + b" ")


def test_a_name_that_openssh_would_read_as_a_pattern_stays_a_comment(openssh_accepts):
    person = '*, "Zoë" !x'
    history = History(person)
    history.approve(V1, by="ann")
    history.append(history.entry(history.approval(V1), person))
    history.retire(person)
    entry = history.entries[-2]
    exported = ssh_export(entry, history.trust)
    assert exported.allowed_signer.endswith(f" {person}\n")
    assert openssh_accepts(exported, entry.data)
    assert not openssh_accepts(exported._replace(principal="anyone"), entry.data)


def test_extension_data_and_stray_client_keys_are_carried(openssh_accepts):
    history = History()
    entry = reshaped(history, flags=0x80, extensions=b"\xa0", client=lambda c: c[:-1] + b',"x":1}')
    assert openssh_accepts(ssh_export(entry, history.trust), entry.data)


def test_integers_are_written_as_openssh_wants_them(openssh_accepts):
    history = History(first_key=SoftwareKey())
    entry = history.entry(history.approval(V1))
    parsed = signatures.read_ssh_signature(entry.signature)
    padded = ssh.strings(*(n.to_bytes(500) for n in ssh.parse_ecdsa_numbers(parsed.signature)))
    inner = ssh.strings(ssh.KEY_TYPES["ES256"], padded) + parsed.flags_and_counter
    blob = ssh.signature_blob(parsed.key, LOG_NAMESPACE, inner)
    history.append(entry._replace(signature=signatures.ssh_signature(blob)))
    exported = ssh_export(history.entries[-1], history.trust)
    assert len(exported.signature) < 600
    assert openssh_accepts(exported, entry.data)


@pytest.mark.parametrize(
    "layout",
    [
        {"client": lambda data: json.dumps(json.loads(data), sort_keys=True).encode()},
        {"flags": 0x40},
        {"flags": 0x80},
        {"extensions": b"\xa0"},
    ],
)
def test_an_assertion_that_openssh_cannot_read_has_no_export(layout):
    history = History()
    assert ssh_export(reshaped(history, **layout), history.trust) is None


@pytest.mark.parametrize("algorithm", ["EdDSA", "RS256"])
def test_other_passkeys_and_refusals_have_no_export(algorithm):
    history = History(first_key=SoftwareKey(ORIGIN, algorithm))
    history.refuse(V1)
    assert [ssh_export(entry, history.trust) for entry in history.entries] == [None, None]
