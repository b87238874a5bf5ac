"""Both transports, through the nginx set-up of the docs and through a forward proxy."""

import base64
import os
import re
import select
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from registry.client.http import StdlibTransport
from registry.client.httpx_transport import HttpxTransport
from registry.client.session import Session
from registry.client.settings import load_settings
from registry.client.verifier import check
from registry.errors import UnreachableError
from registry.operations import publish
from registry.testing.registry import LocalRegistry
from registry.trust.bundle import Bundle, File
from registry.trust.names import Reference
from tests.support.commands import ROOT
from tests.support.databases import free_port
from tests.support.programs import require
from tests.support.registries import HELLO

# Only the proxy below knows where this is.
HOST = "registry.test"

pytestmark = pytest.mark.parametrize("transport", [StdlibTransport, HttpxTransport])


@pytest.fixture(scope="module")
def served():
    with LocalRegistry() as registry:
        registry.publish("hello", HELLO)
        registry.approve("hello")
        yield registry


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={HOST}")
    hosts = x509.SubjectAlternativeName([x509.DNSName(HOST), x509.DNSName("localhost")])
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    path = tmp_path_factory.mktemp("tls") / "registry.crt"
    path.write_bytes(
        builder.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    path.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


@pytest.fixture(scope="module")
def tls_port(served, certificate):
    folder, port = certificate.parent, free_port()
    block = re.search(
        r"(?s)```nginx\n(.*?)```", (ROOT / "docs/reference/operating.md").read_text()
    )[1]
    block = block.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/tls", str(folder))
    block = block.replace(":8700", f":{served.url.rpartition(':')[2]}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{block} }}"
    )
    command = [require("nginx"), "-e", folder / "errors", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as nginx:
        try:
            while not (folder / "pid").exists():
                assert nginx.poll() is None, (folder / "errors").read_text()
                time.sleep(0.01)
            yield port
        finally:
            nginx.terminate()


class Relay(socketserver.BaseRequestHandler):
    """A forward proxy for which every name is loopback."""

    def handle(self):
        head = b""
        while not head.endswith(b"\r\n\r\n") and (more := self.request.recv(1)):
            head += more
        self.server.heads.append(head)
        port = int(re.match(rb"\w+ (?:http://)?[\w.]+:(\d+)", head)[1])
        with socket.create_connection(("127.0.0.1", port)) as server, suppress(ConnectionError):
            if head.startswith(b"CONNECT"):
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                server.sendall(head)
            other = {server: self.request, self.request: server}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.fixture
def proxied(monkeypatch):
    """Set the proxy variables, and give the start of each connection that the proxy gets."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.heads = []
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        for variable in ("http_proxy", "HTTPS_PROXY"):
            monkeypatch.setenv(variable, f"http://me:p%40ss@127.0.0.1:{proxy.server_address[1]}")
        yield proxy.heads
        proxy.shutdown()


def session_at(url, served, transport):
    settings = load_settings(dict(os.environ) | served.env | {"REGISTRY_URL": url})
    return Session(settings, transport(url))


def test_tls_behind_nginx(served, tls_port, certificate, transport, proxied, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    over_nginx_default_limit = Bundle([File("data.bin", bytes(2**21))])
    with session_at(f"https://localhost:{tls_port}", served, transport) as session:
        assert check(session, Reference("hello")).allowed
        stored = publish.publish(session, "large", over_nginx_default_limit)
    assert stored.digest == over_nginx_default_limit.digest
    assert proxied == []


def test_an_unknown_authority_is_refused(tls_port, transport):
    with (
        closing(transport(f"https://localhost:{tls_port}")) as connection,
        pytest.raises(UnreachableError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        connection.send("GET", "/healthz", {}, None)


def test_a_certificate_for_another_host_is_refused(
    tls_port, certificate, transport, proxied, monkeypatch
):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with (
        closing(transport(f"https://other.test:{tls_port}")) as connection,
        pytest.raises(UnreachableError, match="Hostname mismatch"),
    ):
        connection.send("GET", "/healthz", {}, None)


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_through_a_proxy(served, tls_port, certificate, transport, proxied, scheme, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    port = tls_port if scheme == "https" else served.url.rpartition(":")[2]
    with session_at(f"{scheme}://{HOST}:{port}", served, transport) as session:
        assert check(session, Reference("hello")).allowed
    assert base64.b64encode(b"me:p@ss") in proxied[0]
    assert (served.token.encode() in proxied[0]) == (scheme == "http")
