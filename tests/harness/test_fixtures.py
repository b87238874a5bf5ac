"""The real parts behave as the refusal tests that use them assume."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.security_keys import ssh_sign

UP, UV = 0x01, 0x04

REGISTER = """async () => { await navigator.credentials.create({publicKey: {
    challenge: new Uint8Array(32), rp: {name: "test"},
    user: {id: new Uint8Array(8), name: "ada", displayName: "Ada"},
    pubKeyCredParams: [{type: "public-key", alg: -7}],
    authenticatorSelection: {residentKey: "required", userVerification: "required"}}}) }"""

ASSERTION_FLAGS = """async () => {
    const signed = await navigator.credentials.get(
        {publicKey: {challenge: new Uint8Array(32), userVerification: "required"}});
    return new Uint8Array(signed.response.authenticatorData)[32] }"""


class BlankPage(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.end_headers()


@pytest.fixture
def blank_page():
    with ThreadingHTTPServer(("127.0.0.1", 0), BlankPage) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"http://localhost:{server.server_port}/"
        server.shutdown()


def test_the_virtual_authenticator_clears_only_the_overridden_flag(new_visitor, blank_page):
    visitor = new_visitor()
    visitor.page.goto(blank_page)
    visitor.page.evaluate(REGISTER)
    visitor.swap_authenticator(visitor.credentials())
    for override, flags in [({"bad_up": True}, UV), ({"bad_uv": True}, UP), ({}, UP | UV)]:
        visitor.override(**override)
        assert visitor.page.evaluate(ASSERTION_FLAGS) & (UP | UV) == flags
    assert new_visitor().credentials() == []


@pytest.mark.parametrize("kind", ["ecdsa-sk", "ed25519-sk"])
@pytest.mark.parametrize(
    ("options", "flags"), [([], UP), (["no-touch-required"], 0), (["verify-required"], UP | UV)]
)
def test_a_security_key_signs_with_the_flags_of_its_options(new_ssh_key, kind, options, flags):
    armoured = ssh_sign(new_ssh_key(kind, *options), b"statement", "test")
    signature = base64.b64decode("".join(armoured.splitlines()[1:-1]))
    # An sk- signature ends with one byte of flags and a four-byte counter.
    assert signature[-5] == flags
