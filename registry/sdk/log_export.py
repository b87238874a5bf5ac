"""Exporting the log as a folder of files, which verifies offline with only the pin.

An export also has signatures in the form that `ssh-keygen -Y verify` checks. OpenSSH confirms that
a key signed a statement. Only replaying the log checks presence, enrolment and quorums.
"""

import base64
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature

from registry.client.files import temporary_beside
from registry.core import signatures, ssh
from registry.core.canonical_json import to_base64
from registry.core.governance import Trust
from registry.core.keys import Key
from registry.core.log import Log
from registry.core.signatures import LOG_NAMESPACE
from registry.core.statements import LogEntry, Statement
from registry.errors import InputError, TrustError
from registry.runner.cleanup import remove_folder

_ENTRIES = "log.jsonl"
_STATEMENTS = "statements"
_WEBAUTHN_TYPE = b"webauthn-sk-ecdsa-sha2-nistp256@openssh.com"
_ATTESTED_DATA = 0x40
_EXTENSION_DATA = 0x80


class SshExport(NamedTuple):
    """What `ssh-keygen -Y verify -n registry-log-v1` needs besides the statement's bytes.

    `principal` goes to `-I`, a file of `signature` to `-s`, and a file of `allowed_signer` lines
    to `-f`. The principal is the key's id, since OpenSSH would read a person's name as a pattern.
    """

    principal: str
    signature: str
    allowed_signer: str


def ssh_export(entry: LogEntry, trust: Trust) -> SshExport | None:
    """Convert an entry of the verified log that led to `trust`, or give None if OpenSSH cannot.

    That is so for a refusal, which is unsigned, for EdDSA and RS256 passkeys, and for an assertion
    that a browser laid out in a way that OpenSSH does not expect.
    """
    key_id = Statement.decode(entry.data).signer.key
    if key_id is None:
        return None
    person, key = trust.keys[key_id][:2]
    if key.kind == "ssh":
        blob: bytes | None = _security_key_blob(key, entry.signature)
    else:
        blob = _passkey_blob(key, entry) if key.algorithm == "ES256" else None
    if blob is None:
        return None
    public = (
        f"{ssh.KEY_TYPES[key.algorithm].decode()} {base64.b64encode(ssh.key_blob(key)).decode()}"
    )
    line = f'{key_id} namespaces="{LOG_NAMESPACE}" {public} {person}\n'
    return SshExport(key_id, ssh.armor(blob), line)


def write_export(folder: Path, log: Log, entries: Sequence[LogEntry]) -> None:
    """Write the entries that led to `log` into a new or empty folder, all or nothing."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists.", code="exists", hint="Name a new folder.")
    folder = folder.resolve()
    draft = temporary_beside(folder)
    try:
        (draft / _STATEMENTS).mkdir(parents=True)
        lines = (json.dumps(entry.to_json()) + "\n" for entry in entries)
        (draft / _ENTRIES).write_bytes("".join(lines).encode())
        for path, data in _for_openssh(log, entries).items():
            (draft / path).write_bytes(data)
        if folder.exists():
            shutil.copymode(folder, draft)
        # This fails if something has been put in the folder since.
        draft.replace(folder)
    finally:
        remove_folder(draft)


def verify_export(folder: Path, pin: str) -> Log:
    """Replay an export, and check that its files for OpenSSH say the same as its entries."""
    if not (folder / _ENTRIES).is_file():
        hint = "Name a folder that `registry log export` wrote."
        raise InputError(f"{folder} holds no {_ENTRIES}.", code="bad_export", hint=hint)
    lines = enumerate((folder / _ENTRIES).read_bytes().splitlines(), 1)
    entries = [_read_entry(number, line) for number, line in lines if line.strip()]
    log = Log.replay(pin, entries)
    expected = _for_openssh(log, entries)
    present = {f"{_STATEMENTS}/{path.name}" for path in (folder / _STATEMENTS).glob("[!.]*")}
    for path in sorted({*expected, *present}):
        if not (folder / path).is_file() or (folder / path).read_bytes() != expected.get(path):
            raise TrustError(
                f"{folder / path} does not match the entries in {_ENTRIES}.",
                code="bad_export",
                hint="Do not rely on this copy. Export the log again.",
            )
    return log


def _security_key_blob(key: Key, stored: Any) -> bytes:
    """Re-encode the signature, because OpenSSH reads integers more strictly than the log does."""
    parsed = signatures.read_ssh_signature(stored)
    raw = parsed.signature
    if key.algorithm == "ES256":
        raw = ssh.ecdsa_numbers(*ssh.parse_ecdsa_numbers(raw))
    encoded = ssh.strings(ssh.KEY_TYPES[key.algorithm], raw) + parsed.flags_and_counter
    return ssh.signature_blob(key, LOG_NAMESPACE, encoded, parsed.hash_name)


def _passkey_blob(key: Key, entry: LogEntry) -> bytes | None:
    authenticator_data, client_data, der = signatures.read_passkey_signature(entry.signature)
    flags, extensions = authenticator_data[32], authenticator_data[37:]
    challenge = to_base64(ssh.signed_data(LOG_NAMESPACE, entry.data))
    # OpenSSH does not parse the client data: it compares the start with this text.
    start = f'{{"type":"webauthn.get","challenge":"{challenge}","origin":"{key.origin}"'
    if not client_data.startswith(start.encode()):
        return None
    if flags & _ATTESTED_DATA or bool(flags & _EXTENSION_DATA) != bool(extensions):
        return None
    encoded = (
        ssh.strings(_WEBAUTHN_TYPE, ssh.ecdsa_numbers(*decode_dss_signature(der)))
        + authenticator_data[32:37]
        + ssh.strings(str(key.origin).encode(), client_data, extensions)
    )
    return ssh.signature_blob(key, LOG_NAMESPACE, encoded)


def _read_entry(number: int, line: bytes) -> LogEntry:
    try:
        return LogEntry.from_json(json.loads(line))
    except (ValueError, RecursionError):
        raise TrustError(f"Line {number} of {_ENTRIES} is not JSON.", code="bad_export") from None


def _for_openssh(log: Log, entries: Sequence[LogEntry]) -> dict[str, bytes]:
    files, signers = {}, {}
    for seq, entry in enumerate(entries, 1):
        path = f"{_STATEMENTS}/{seq:06}.json"
        files[path] = entry.data
        if exported := ssh_export(entry, log.trust):
            files[f"{path}.sig"] = exported.signature.encode()
            signers[exported.principal] = exported.allowed_signer
    return files | {"allowed_signers": "".join(signers.values()).encode()}
