"""A software key that replaces a passkey or a security key, in tests and in the demo.

It signs as real ones do, and its signatures pass through the same verification. It proves nothing
about a person: never enrol one in a registry that matters.
"""

import hashlib
import json
import secrets
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from cryptography.hazmat.primitives.asymmetric import ec, ed25519, padding, rsa
from cryptography.hazmat.primitives.asymmetric.utils import decode_dss_signature
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from registry import server
from registry.core import ssh
from registry.core.canonical_json import Json, to_base64
from registry.core.keys import RSA_EXPONENT, Key
from registry.core.signatures import (
    USER_PRESENT,
    USER_VERIFIED,
    passkey_signature,
    ssh_signature,
)

_PrivateKey = ec.EllipticCurvePrivateKey | ed25519.Ed25519PrivateKey | rsa.RSAPrivateKey
_PAGE_SCRIPT = "/static/page.js"


class SoftwareKey:
    """A passkey for `origin`, or an `sk-` key if there is no origin."""

    def __init__(self, origin: str | None = None, algorithm: str = "ES256") -> None:
        self.private, public = _generate(algorithm)
        if origin is None:
            self.key = Key("ssh", algorithm, public, "ssh:", label="software key")
        else:
            rp_id, credential = urlsplit(origin).hostname or "", secrets.token_bytes(16)
            self.key = Key("passkey", algorithm, public, rp_id, origin, credential, "software key")

    def sign(
        self,
        namespace: str,
        message: bytes,
        *,
        present: bool = True,
        verified: bool = True,
        rp_id: str | None = None,
        **client_data: Any,
    ) -> Json:
        """Sign a message. The keywords make the signature invalid, for tests of refusals."""
        flags = USER_PRESENT * present | USER_VERIFIED * verified
        header = _sha256((rp_id or self.key.rp_id).encode()) + bytes([flags]) + bytes(4)
        data = ssh.signed_data(namespace, message)
        if self.key.kind == "passkey":
            defaults = {
                "type": "webauthn.get",
                "challenge": to_base64(data),
                "origin": self.key.origin,
            }
            client = json.dumps(defaults | client_data, separators=(",", ":")).encode()
            return passkey_signature(header, client, self._sign(header + _sha256(client)))
        raw = self._sign(header + _sha256(data))
        if self.key.algorithm == "ES256":
            raw = ssh.ecdsa_numbers(*decode_dss_signature(raw))
        encoded = ssh.strings(ssh.KEY_TYPES[self.key.algorithm], raw) + header[32:]
        return ssh_signature(ssh.signature_blob(self.key, namespace, encoded))

    def _sign(self, data: bytes) -> bytes:
        if isinstance(self.private, ec.EllipticCurvePrivateKey):
            return self.private.sign(data, ec.ECDSA(SHA256()))
        if isinstance(self.private, rsa.RSAPrivateKey):
            return self.private.sign(data, padding.PKCS1v15(), SHA256())
        return self.private.sign(data)


class BrowserKey:
    """Middleware that lets a browser sign with the software key in place of a passkey.

    The server verifies these signatures like any other. It signs any challenge for anyone who can
    reach it, so use it only on a throw-away registry.
    """

    def __init__(self, app: ASGIApp, key: Callable[[], SoftwareKey]) -> None:
        self._app, self._key = app, key
        stub = Path(__file__).with_suffix(".js").read_text()
        self._script = Path(server.__path__[0] + _PAGE_SCRIPT).read_text() + stub

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app: ASGIApp = self._app
        if scope.get("path") == _PAGE_SCRIPT:
            app = Response(self._script, media_type="text/javascript")
        elif scope.get("path") == "/demo/touch":
            challenge = (await Request(scope, receive).body()).decode(errors="replace")
            key = self._key()
            signature = key.sign("", b"", challenge=challenge)
            app = JSONResponse(signature | {"id": to_base64(key.key.credential or b"")})
        await app(scope, receive, send)


def _generate(algorithm: str) -> tuple[_PrivateKey, bytes]:
    if algorithm == "ES256":
        p256 = ec.generate_private_key(ec.SECP256R1())
        return p256, p256.public_key().public_bytes(Encoding.X962, PublicFormat.UncompressedPoint)
    if algorithm == "EdDSA":
        edwards = ed25519.Ed25519PrivateKey.generate()
        return edwards, edwards.public_key().public_bytes_raw()
    factored = rsa.generate_private_key(RSA_EXPONENT, 2048)
    return factored, factored.public_key().public_numbers().n.to_bytes(256)


def _sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()
