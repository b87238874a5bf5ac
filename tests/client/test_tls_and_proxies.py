"""The transport, through the nginx set-up of the docs and through a forward proxy."""

import base64
import os
import re
import select
import socket
import socketserver
import threading
from contextlib import closing, suppress

import pytest

from registry.client.connection import Request
from registry.client.session import Session
from registry.client.settings import load_settings
from registry.client.transport import HttpTransport
from registry.client.verifier import check
from registry.core.bundle import Bundle, File
from registry.core.names import Reference
from registry.errors import UnreachableError
from registry.sdk.publishing import publish
from registry.testing.registry import LocalRegistry
from tests.support.databases import free_port
from tests.support.registries import HELLO
from tests.support.tls import HOST, behind_nginx


@pytest.fixture(scope="module")
def served():
    with LocalRegistry() as registry:
        registry.publish("hello", HELLO)
        registry.approve("hello")
        yield registry


@pytest.fixture(scope="module")
def tls_port(served, certificate):
    with behind_nginx(served, certificate, free_port()) as port:
        yield port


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


def session_at(url, served):
    settings = load_settings(dict(os.environ) | served.env | {"REGISTRY_URL": url})
    return Session(settings)


def test_tls_behind_nginx(served, tls_port, certificate, proxied, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    over_nginx_default_limit = Bundle([File("data.bin", bytes(2**21))])
    with session_at(f"https://localhost:{tls_port}", served) as session:
        assert check(session, Reference("hello")).allowed
        stored = publish.publish(session, "large", over_nginx_default_limit)
    assert stored.digest == over_nginx_default_limit.digest
    assert proxied == []


def test_an_unknown_authority_is_refused(tls_port):
    with (
        closing(HttpTransport(f"https://localhost:{tls_port}")) as connection,
        pytest.raises(UnreachableError, match="CERTIFICATE_VERIFY_FAILED"),
    ):
        connection.send(Request("GET", "/healthz"))


def test_a_certificate_for_another_host_is_refused(tls_port, certificate, proxied, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with (
        closing(HttpTransport(f"https://other.test:{tls_port}")) as connection,
        pytest.raises(UnreachableError, match="Hostname mismatch"),
    ):
        connection.send(Request("GET", "/healthz"))


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_through_a_proxy(served, tls_port, certificate, proxied, scheme, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    port = tls_port if scheme == "https" else served.url.rpartition(":")[2]
    with session_at(f"{scheme}://{HOST}:{port}", served) as session:
        assert check(session, Reference("hello")).allowed
    assert base64.b64encode(b"me:p@ss") in proxied[0]
    assert (served.token.encode() in proxied[0]) == (scheme == "http")
