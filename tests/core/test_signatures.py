"""What counts as a signature with a person present, against `webauthn` and ssh-keygen."""

import hashlib
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric.utils import (
    decode_dss_signature,
    encode_dss_signature,
)
from webauthn import verify_authentication_response
from webauthn.helpers import encode_cbor
from webauthn.helpers.exceptions import WebAuthnException

from registry.core import signatures, ssh
from registry.core.canonical_json import to_base64
from registry.core.log import Log
from registry.core.policy import Rule
from registry.core.signatures import ENROL_NAMESPACE, LOG_NAMESPACE, SIGN_IN_NAMESPACE, verify
from registry.errors import TrustError
from registry.sdk.log_export import ssh_export
from registry.testing.keys import SoftwareKey
from tests.support.history import ORIGIN, V1, History, refused
from tests.support.security_keys import ssh_keygen, ssh_sign

MESSAGE = b"a statement"
KINDS = [(ORIGIN, "ES256"), (ORIGIN, "EdDSA"), (ORIGIN, "RS256"), (None, "ES256"), (None, "EdDSA")]
P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551


@pytest.fixture(scope="module", params=KINDS, ids=str)
def signing(request):
    return SoftwareKey(*request.param)


@pytest.fixture(scope="module", params=["ES256", "EdDSA", "RS256"])
def passkey(request):
    return SoftwareKey(ORIGIN, request.param)


def oracle_accepts(key, signature):
    cose = {
        "ES256": {1: 2, 3: -7, -1: 1, -2: key.public[1:33], -3: key.public[33:]},
        "EdDSA": {1: 1, 3: -8, -1: 6, -2: key.public},
        "RS256": {1: 3, 3: -257, -1: key.public, -2: b"\x01\x00\x01"},
    }[key.algorithm]
    response = {
        "authenticatorData": signature["authenticator_data"],
        "clientDataJSON": signature["client_data"],
        "signature": signature["signature"],
    }
    identity = to_base64(key.credential)
    try:
        verify_authentication_response(
            credential={
                "id": identity,
                "rawId": identity,
                "type": "public-key",
                "response": response,
            },
            expected_challenge=ssh.signed_data(LOG_NAMESPACE, MESSAGE),
            expected_rp_id=key.rp_id,
            expected_origin=key.origin,
            credential_public_key=encode_cbor(cose),
            credential_current_sign_count=0,
            require_user_verification=True,
        )
    except WebAuthnException:
        return False
    return True


def test_a_good_assertion_passes_both_verifiers(passkey):
    signature = passkey.sign(LOG_NAMESPACE, MESSAGE, crossOrigin=False, stray="key")
    verify(passkey.key, LOG_NAMESPACE, MESSAGE, signature)
    assert oracle_accepts(passkey.key, signature)


@pytest.mark.parametrize(
    ("bend", "code"),
    [
        ({"present": False}, "no_presence"),
        ({"verified": False}, "no_verification"),
        ({"origin": "https://evil.example"}, "wrong_origin"),
        ({"origin": ORIGIN + ":8443"}, "wrong_origin"),
        ({"origin": ORIGIN + ".evil.example"}, "wrong_origin"),
        ({"origin": "http://registry.example"}, "wrong_origin"),
        ({"rp_id": "example"}, "wrong_origin"),
        ({"type": "webauthn.create"}, "bad_signature"),
        ({"challenge": to_base64(MESSAGE)}, "bad_signature"),
    ],
)
def test_a_tampered_assertion_fails_both_verifiers(passkey, bend, code):
    signature = passkey.sign(LOG_NAMESPACE, MESSAGE, **bend)
    with refused(code):
        verify(passkey.key, LOG_NAMESPACE, MESSAGE, signature)
    assert not oracle_accepts(passkey.key, signature)


@pytest.mark.parametrize(
    "bend",
    [{"crossOrigin": True}, {"crossOrigin": 0}, {"crossOrigin": None}, {"topOrigin": ORIGIN}],
)
def test_an_assertion_from_a_frame_is_refused(passkey, bend):
    with refused("wrong_origin"):
        verify(passkey.key, LOG_NAMESPACE, MESSAGE, passkey.sign(LOG_NAMESPACE, MESSAGE, **bend))


@pytest.mark.parametrize(
    ("length", "client_data"),
    [(36, None), (0, None), (37, b"[]"), (37, b"{"), (37, b"\xff"), (37, b"[" * 4000)],
    ids=["short", "empty", "a list", "cut off", "not UTF-8", "deep"],
)
def test_signed_nonsense_is_refused(length, client_data):
    passkey = SoftwareKey(ORIGIN)
    header, usual, _ = signatures.read_passkey_signature(passkey.sign(LOG_NAMESPACE, MESSAGE))
    header, client_data = header[:length], client_data or usual
    raw = passkey._sign(header + hashlib.sha256(client_data).digest())
    signature = signatures.passkey_signature(header, client_data, raw)
    with refused("bad_signature"):
        verify(passkey.key, LOG_NAMESPACE, MESSAGE, signature)


@pytest.mark.parametrize("namespace", [SIGN_IN_NAMESPACE, ENROL_NAMESPACE])
def test_a_signature_in_another_namespace_is_no_entry(signing, namespace):
    history = History(first_key=signing)
    entry = history.entry(history.approval(V1))
    with refused("bad_signature"):
        history.append(entry._replace(signature=signing.sign(namespace, entry.data)))
    with refused("bad_signature"):
        verify(signing.key, namespace, entry.data, entry.signature)


def test_another_message_or_another_key_is_refused(signing):
    other = SoftwareKey(signing.key.origin, signing.key.algorithm)
    for signature in signing.sign(LOG_NAMESPACE, b"other"), other.sign(LOG_NAMESPACE, MESSAGE):
        with refused("bad_signature"):
            verify(signing.key, LOG_NAMESPACE, MESSAGE, signature)


def test_no_byte_of_a_signature_can_be_changed_or_cut(signing):
    signature = signing.sign(LOG_NAMESPACE, MESSAGE)
    codes = set()
    for field, text in signature.items():
        data = signatures.read_base64(text, field, 4096)
        for at in range(len(data)):
            for changed in (
                data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :],
                data[:at],
                data + b"\0",
            ):
                with pytest.raises(TrustError) as caught:
                    verify(
                        signing.key, LOG_NAMESPACE, MESSAGE, signature | {field: to_base64(changed)}
                    )
                codes.add(caught.value.code)
    assert codes - {"plain_ssh_key"} == {"bad_signature"}


@pytest.mark.parametrize("fill", [b"\x00", b"\x02", b"\xff"])
def test_key_material_that_is_no_key_is_refused(signing, fill):
    key = signing.key._replace(public=b"\x04" + fill * (len(signing.key.public) - 1))
    with refused("bad_signature"):
        verify(key, LOG_NAMESPACE, MESSAGE, signing.sign(LOG_NAMESPACE, MESSAGE))


def test_a_reshaped_ecdsa_signature_leaves_the_chain_as_it_was():
    history = History()
    history.approve(V1)
    genesis, approval = history.entries
    header, client_data, der = signatures.read_passkey_signature(genesis.signature)
    r, s = decode_dss_signature(der)
    twin = signatures.passkey_signature(
        header, client_data, encode_dss_signature(r, P256_ORDER - s)
    )
    log = Log.replay(history.pin, [genesis._replace(signature=twin), approval])
    assert log.head == history.log.head


class SecurityKey:
    """A key of the real ssh-keygen, which signs like a `SoftwareKey`."""

    def __init__(self, path):
        self.path = path
        self.key = ssh.parse_public_key(Path(f"{path}.pub").read_text())

    def sign(self, namespace, message):
        return signatures.ssh_signature(ssh.unarmor(ssh_sign(self.path, message, namespace)))


@pytest.mark.parametrize("kind", ["ecdsa-sk", "ed25519-sk"])
class TestRealSshKeygen:
    def test_it_starts_a_log_and_approves(self, kind, new_ssh_key):
        history = History(first_key=SecurityKey(new_ssh_key(kind)))
        history.release(V1)
        assert history.reason() == "ok"

    def test_a_signature_without_a_touch_is_refused(self, kind, new_ssh_key):
        with refused("no_presence"):
            History(first_key=SecurityKey(new_ssh_key(kind, "no-touch-required")))

    def test_policy_can_ask_for_verification(self, kind, new_ssh_key):
        history = History()
        history.enrol("bob", key=SecurityKey(new_ssh_key(kind)))
        history.enrol("cat", key=SecurityKey(new_ssh_key(kind, "verify-required")))
        history.set_policy(Rule(require_uv=True))
        with refused("no_verification"):
            history.release(V1, by="bob")
        history.release(V1, by="cat")
        assert history.reason() == "ok"

    @pytest.mark.parametrize("hash_name", ["sha256", "sha512"])
    def test_either_hash_verifies_and_exports_as_written(
        self, kind, hash_name, new_ssh_key, tmp_path
    ):
        real = SecurityKey(new_ssh_key(kind))
        history = History(first_key=real)
        entry, file = history.entries[0], tmp_path / "statement"
        file.write_bytes(entry.data)
        ssh_keygen(
            "-Y", "sign", "-f", real.path, "-n", LOG_NAMESPACE, f"-Ohashalg={hash_name}", file
        )
        armoured = Path(f"{file}.sig").read_text()
        entry = entry._replace(signature=signatures.ssh_signature(ssh.unarmor(armoured)))
        assert ssh_export(entry, Log.replay(history.pin, [entry]).trust).signature == armoured


@pytest.mark.parametrize("kind", ["ed25519", "ecdsa"])
def test_a_plain_ssh_key_is_refused(kind, new_ssh_key):
    path = new_ssh_key(kind)
    with refused("plain_ssh_key"):
        SecurityKey(path)
    signature = signatures.ssh_signature(ssh.unarmor(ssh_sign(path, MESSAGE, LOG_NAMESPACE)))
    with refused("plain_ssh_key"):
        verify(SoftwareKey().key, LOG_NAMESPACE, MESSAGE, signature)


@pytest.mark.parametrize("line", ["", "one", "sk-ssh-ed25519@openssh.com é", "type AAAA", "a b!"])
def test_text_that_is_no_public_key_is_refused(line):
    with refused("bad_key"):
        ssh.parse_public_key(line)


def test_bad_armour_is_refused():
    with refused("bad_signature"):
        ssh.unarmor(ssh.armor(b"abc").replace("YWJj", "YW!Jj"))


def test_bytes_after_any_part_of_an_sshsig_are_refused():
    signing = SoftwareKey()
    parsed = signatures.read_ssh_signature(signing.sign(LOG_NAMESPACE, MESSAGE))

    def padded(key=b"", numbers=b"", inner=b""):
        encoded = ssh.strings(ssh.KEY_TYPES["ES256"], parsed.signature + numbers)
        encoded += parsed.flags_and_counter + inner
        fields = ssh.key_blob(signing.key) + key, parsed.namespace, b"", b"sha512", encoded
        return signatures.ssh_signature(b"SSHSIG\0\0\0\1" + ssh.strings(*fields))

    verify(signing.key, LOG_NAMESPACE, MESSAGE, padded())
    for part in "key", "numbers", "inner":
        with refused("bad_signature"):
            verify(signing.key, LOG_NAMESPACE, MESSAGE, padded(**{part: b"\0"}))
