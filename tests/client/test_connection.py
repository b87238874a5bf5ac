"""The transport reads the answers that servers and proxies give, and refuses broken ones."""

import socket
import threading
from contextlib import closing, contextmanager

import pytest

from registry.client.connection import Request
from registry.client.transport import HttpTransport
from registry.errors import InputError, UnreachableError

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n1\r\na\r\n"


@contextmanager
def replying(*answers):
    """Yield the URL of a server that gives each connection one answer, and closes it."""

    def serve():
        for answer in answers:
            with listener.accept()[0] as peer:
                peer.recv(65536)
                peer.sendall(answer)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


@pytest.mark.parametrize(
    "answer",
    [
        OK + b"Connection: close\r\nContent-Length: 2\r\n\r\nab",
        CHUNKED + b"1\r\nb\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\n\r\nab",
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + b"Content-Length: 2\r\n\r\nab",
    ],
)
def test_every_framing_is_read(answer):
    with replying(answer) as url, closing(HttpTransport(url)) as connection:
        assert connection.send(Request("GET", "/"))[:2] == (200, b"ab")


@pytest.mark.parametrize(
    "answer", [b"", OK, OK + b"Content-Length: 3\r\n\r\nab", CHUNKED, b"SSH-2.0-OpenSSH\r\n"]
)
def test_a_broken_answer_is_no_answer(answer):
    with replying(answer) as url, closing(HttpTransport(url)) as c, pytest.raises(UnreachableError):
        c.send(Request("GET", "/"))


def test_a_connection_that_was_closed_while_idle_is_made_again():
    answer = OK + b"Content-Length: 2\r\n\r\nab"
    with replying(answer, answer) as url, closing(HttpTransport(url)) as connection:
        assert [connection.send(Request("GET", "/")).body for _ in "12"] == [b"ab", b"ab"]


@pytest.mark.parametrize(("target", "value"), [("/a b", "x"), ("/", "x\r\nOther: y")])
def test_text_cannot_add_to_a_request(target, value):
    with (
        replying() as url,
        closing(HttpTransport(url)) as connection,
        pytest.raises(InputError, match="characters"),
    ):
        connection.send(Request("GET", target, {"Name": value}))


def test_a_proxy_that_redirects_a_tunnel_is_named_with_the_place(monkeypatch):
    with replying(b"HTTP/1.1 307 Moved\r\nLocation: /sso\r\n\r\n") as proxy:
        monkeypatch.setenv("https_proxy", proxy)
        with pytest.raises(UnreachableError, match=rf"{proxy[7:]}.*307.*/sso"):
            HttpTransport("https://registry.test").send(Request("GET", "/"))
