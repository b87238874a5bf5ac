"""A request is sent twice only if the server would recognise the second."""

import json
import os
import socket
import socketserver
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest

from registry.cli.connecting import connect
from registry.client import http
from registry.client.settings import load_settings
from registry.errors import RegistryError, TooLargeError, UnreachableError
from tests.support.databases import free_port

DIGEST = "sha256:" + "0" * 64
SENT_ONCE = {
    "create_token": ("ci", ["read"]),
    "revoke_token": ("ci",),
    "invite": ("Bob", None),
    "withdraw_invitation": ("1",),
    "answer_invitation": ({},),
    "create_setup_link": (),
    "create_challenge": (),
    "create_sign_in_link": ({},),
    "reject_trust_change": ("1", "why"),
    "append_genesis": ({},),
    "purge": ([DIGEST], "why"),
    "report_health": ({},),
    "report_evidence": ({},),
    "store_report": (DIGEST, {}),
}


def reply(status=200, body=b"{}"):
    return b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


class Peer(socketserver.BaseRequestHandler):
    """Keeps a connection open until `answer` returns None for a request."""

    def handle(self):
        with suppress(OSError):
            # An answer that waits for an acknowledgement is lost at a close, or comes too late.
            self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if self.server.tls:
                self.request = self.server.tls.wrap_socket(self.request, server_side=True)
            with self.request, self.request.makefile("rb") as self.stream:
                self.server.peers.append(self.request)
                while line := self.stream.readline():
                    self.method, self.path, _ = line.decode().split()
                    lines = iter(lambda: self.stream.readline().decode().strip(), "")
                    self.headers = dict(each.split(": ", 1) for each in lines)
                    self.server.seen.append(self.method)
                    if (data := self.server.answer(self)) is None:
                        return
                    self.request.sendall(data)

    def body(self):
        return self.stream.read(int(self.headers.get("Content-Length", 0)))


@pytest.fixture(params=["http", "https"])
def scheme(request):
    return request.param


@pytest.fixture
def serving(certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(http, "_RETRY_PAUSES", (0, 0))

    @contextmanager
    def serving(answer, scheme="http"):
        with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Peer, False) as server:
            server.request_queue_size, server.daemon_threads = 32, True
            server.answer, server.seen, server.peers, server.tls = answer, [], [], None
            if scheme == "https":
                server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                server.tls.load_cert_chain(certificate, certificate.with_suffix(".key"))
            server.server_bind()
            server.server_activate()
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            url = f"{scheme}://localhost:{server.server_address[1]}"
            try:
                with connect(load_settings(url=url)) as session:
                    yield session.api, server
            finally:
                server.shutdown()

    return serving


def losing_writes(loss):
    return lambda peer: (peer.body(), reply() if peer.method == "GET" else loss)[1]


@pytest.mark.parametrize("loss", [None, reply(502, b"<html>"), reply(500, b'{"code": "error"}')])
def test_a_write_that_would_count_twice_is_sent_once_and_its_outcome_is_unknown(serving, loss):
    with serving(losing_writes(loss)) as (api, server):
        for route, args in SENT_ONCE.items():
            api.status()
            server.seen.clear()
            with pytest.raises(RegistryError) as caught:
                getattr(api, route)(*args)
            assert (route, len(server.seen), caught.value.code) == (route, 1, "outcome_unknown")
            assert not isinstance(caught.value, UnreachableError)


def test_a_write_that_never_left_may_be_tried_again():
    with (
        connect(load_settings(url=f"http://127.0.0.1:{free_port()}")) as session,
        pytest.raises(UnreachableError),
    ):
        session.api.create_token("ci", ["read"])


def test_a_recognised_write_keeps_its_key_and_says_if_it_may_have_counted(serving):
    keys = []

    def answer(peer):
        keys.append((peer.body(), peer.headers["Idempotency-Key"]))

    with serving(answer) as (api, _), pytest.raises(UnreachableError) as caught:
        api.refuse(["hello"], "why")
    assert (len(keys), len(set(keys))) == (3, 1)
    assert caught.value.details == {"outcome": "unknown"}


@pytest.mark.parametrize("farewell", [b"", reply(408, b"")])
def test_a_connection_that_ended_while_idle_is_not_used(serving, scheme, farewell):
    large = [{"id": "a" * 2**20}]
    with serving(lambda peer: (peer.body(), reply())[1], scheme) as (api, server):
        for call in (api.status, api.create_setup_link, lambda: api.send_receipts(large)):
            api.status()
            for peer in server.peers:
                with suppress(OSError):
                    peer.sendall(farewell) if farewell else peer.shutdown(socket.SHUT_RDWR)
            server.peers.clear()
            server.seen.clear()
            assert (call(), len(server.seen)) == ({}, 1)


@pytest.mark.parametrize("farewell", [None, reply(408, b"")])
def test_a_read_that_crosses_the_end_of_a_connection_is_sent_again(serving, scheme, farewell):
    answers = [reply(), farewell, reply()]
    with serving(lambda _: answers.pop(0), scheme) as (api, server):
        assert [api.status(), api.status()] == [{}, {}]
    assert len(server.peers) == 2


@pytest.mark.parametrize("closes", [True, False])
def test_a_refusal_that_comes_before_the_body_is_sent_is_read(serving, scheme, closes):
    done = threading.Event()

    def answer(peer):
        peer.request.sendall(reply(413, b"<html>"))
        done.wait(0 if closes else 10)

    with serving(answer, scheme) as (api, server), pytest.raises(TooLargeError):
        api.publish("large", [{"text": "a" * 2**24}], None, [])
    done.set()
    assert server.seen == ["POST"]


def echoing(peer):
    return reply(200, json.dumps({"path": peer.path}).encode())


def test_threads_share_connections_and_each_gets_its_own_answer(serving):
    with serving(echoing) as (api, server), ThreadPoolExecutor(8) as threads:
        answers = list(threads.map(api.run, map(str, range(200))))
    assert answers == [{"path": f"/v1/runs/{number}"} for number in range(200)]
    assert len(server.peers) <= 8


def test_a_forked_process_leaves_its_parents_connection_alone(serving, monkeypatch):
    with serving(echoing) as (api, server):
        api.status()
        with monkeypatch.context() as child:
            child.setattr(os, "getpid", lambda: 1)
            api.status()
    assert len(server.peers) == 2
