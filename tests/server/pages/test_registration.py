import hashlib
import json

import pytest
from webauthn.helpers import encode_cbor

from registry.core.canonical_json import to_base64
from registry.errors import RegistryError
from registry.server.auth import sessions
from registry.testing.keys import SoftwareKey


def cose_of(key, exponent):
    if key.algorithm == "ES256":
        return {1: 2, 3: -7, -1: 1, -2: key.public[1:33], -3: key.public[33:]}
    if key.algorithm == "EdDSA":
        return {1: 1, 3: -8, -1: 6, -2: key.public}
    return {1: 3, 3: -257, -1: key.public, -2: exponent.to_bytes(3)}


def created(registry, key, *, flags=0x45, exponent=65537, **client_data):
    """Return what a browser gives for a new passkey, with no attestation."""
    challenge = sessions.creation_options(registry.context, registry.url, "Bob")["challenge"]
    client = {"type": "webauthn.create", "challenge": challenge, "origin": registry.url}
    header = hashlib.sha256(b"localhost").digest() + bytes([flags]) + bytes(20)
    data = header + b"\0\x10" + key.credential + encode_cbor(cose_of(key, exponent))
    response = {
        "clientDataJSON": to_base64(json.dumps(client | client_data).encode()),
        "attestationObject": to_base64(
            encode_cbor({"fmt": "none", "attStmt": {}, "authData": data})
        ),
    }
    name = to_base64(key.credential)
    return {"id": name, "rawId": name, "type": "public-key", "response": response}


def refusal_of(registry, credential):
    with pytest.raises(RegistryError) as caught:
        sessions.registered_key(registry.context, registry.url, credential, "")
    return caught.value.code


def test_each_algorithm_gives_the_key_that_the_log_records_once(sqlite_registry):
    context, url = sqlite_registry.context, sqlite_registry.url
    for algorithm in ("ES256", "EdDSA", "RS256"):
        key = SoftwareKey(url, algorithm).key
        credential = created(sqlite_registry, key)
        assert sessions.registered_key(context, url, credential, key.label) == key
        assert refusal_of(sqlite_registry, credential) == "bad_challenge"


def test_a_weak_or_foreign_registration_is_refused(sqlite_registry):
    key = SoftwareKey(sqlite_registry.url, "RS256").key
    for bend in (
        {"flags": 0x41},
        {"flags": 0x44},
        {"exponent": 3},
        {"origin": "http://localhost:1"},
        {"crossOrigin": True},
        {"challenge": 7},
    ):
        assert refusal_of(sqlite_registry, created(sqlite_registry, key, **bend)) == "bad_passkey"
    assert refusal_of(sqlite_registry, {}) == "bad_passkey"
