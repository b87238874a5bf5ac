"""Real Firefox with WebDriver's virtual authenticator. Playwright drives only its own build."""

import itertools
import json
import os
import socket
import subprocess

import pytest

from tests.support.programs import require
from tests.support.steps import wait_until

_PREFERENCES = {
    "marionette.port": 0,
    "network.dns.disabled": True,
    "security.webauth.webauthn_enable_softtoken": True,
    "security.webauth.webauthn_enable_usbtoken": False,
}
_AUTHENTICATOR = {
    "protocol": "ctap2",
    "transport": "internal",
    "hasResidentKey": True,
    "hasUserVerification": True,
    "isUserConsenting": True,
    "isUserVerified": True,
}


class Firefox:
    """WebDriver commands over Marionette, whose messages are a length, a colon and JSON."""

    def __init__(self, stream):
        self._stream, self._ids = stream, itertools.count()
        self._receive()
        self.send("WebDriver:NewSession", timeouts={"implicit": 30_000})
        self.send("WebAuthn:AddVirtualAuthenticator", **_AUTHENTICATOR)

    def send(self, command, **parameters):
        data = json.dumps([0, next(self._ids), command, parameters]).encode()
        self._stream.write(b"%d:%s" % (len(data), data))
        self._stream.flush()
        _, _, error, result = self._receive()
        assert error is None, error
        return (result or {}).get("value")

    def goto(self, url):
        self.send("WebDriver:Navigate", url=url)

    def find(self, selector):
        """Wait for an element, and return its id."""
        (found,) = self.send("WebDriver:FindElement", using="css selector", value=selector).values()
        return found

    def click(self, selector):
        self.send("WebDriver:ElementClick", id=self.find(selector))

    def type(self, selector, text):
        self.send("WebDriver:ElementSendKeys", id=self.find(selector), text=text)

    def text(self, selector):
        return self.send("WebDriver:GetElementText", id=self.find(selector))

    def evaluate(self, function):
        return self.send("WebDriver:ExecuteScript", script=f"return ({function})()", args=[])

    def _receive(self):
        length = b"".join(itertools.takewhile(bytes.isdigit, iter(lambda: self._stream.read(1), 0)))
        return json.loads(self._stream.read(int(length)))


@pytest.fixture
def firefox(tmp_path):
    (profile := tmp_path / "firefox").mkdir()
    lines = (f'user_pref("{name}", {json.dumps(value)});\n' for name, value in _PREFERENCES.items())
    (profile / "user.js").write_text("".join(lines))
    command = [
        require("firefox"),
        "--headless",
        "--marionette",
        "--no-remote",
        "--profile",
        profile,
    ]
    env, port = os.environ | {"HOME": str(profile)}, profile / "MarionetteActivePort"
    with subprocess.Popen(command, env=env) as process:
        try:
            wait_until(lambda: port.exists() and port.read_text())
            with (
                socket.create_connection(("127.0.0.1", int(port.read_text())), 90) as connection,
                connection.makefile("rwb") as stream,
            ):
                yield Firefox(stream)
        finally:
            process.terminate()
