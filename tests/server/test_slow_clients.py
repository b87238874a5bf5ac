"""Clients that send too much, send slowly, or stop reading."""

import asyncio
import http.client
import json
import random
import socket
from contextlib import AsyncExitStack, closing
from urllib.parse import urlsplit

import pytest

from registry import asgi
from registry.core.bundle import digest_of
from registry.errors import InputError, RateLimitError
from registry.server.catalogue import uploads
from registry.server.http import downloads
from tests.support.registries import http_client

START = b"GET /healthz HTTP/1.1\r\n"


@pytest.fixture
def connect(sqlite_registry, monkeypatch):
    monkeypatch.setattr(asgi, "_TICK_SECONDS", 0.02)
    opened = []

    def send(data):
        opened.append(peer := socket.socket())
        peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
        peer.settimeout(20)
        peer.connect(("127.0.0.1", urlsplit(sqlite_registry.url).port))
        peer.sendall(data)
        return peer

    yield send
    for peer in opened:
        peer.close()


def answer_on(peer):
    response = http.client.HTTPResponse(peer)
    response.begin()
    return response


def problem_on(peer):
    with closing(answer_on(peer)) as response:
        return response.status, json.load(response)["code"]


def large_file(registry, seed):
    text = random.Random(seed).randbytes(2**20).hex()
    registry.publish(f"large-{seed}", {"a.txt": text})
    path = f"/v1/blobs/{digest_of(text.encode())}"
    request = f"GET {path} HTTP/1.1\r\nAuthorization: Bearer {registry.token}\r\n\r\n"
    return text.encode(), path, request.encode()


def test_large_headers_are_refused_without_a_token(connect):
    for request in (
        START + b"a: " + b"a" * 2**20,
        b"GET /" + b"a" * 2**17,
        START + b"a: b\r\n" * 300,
        START + b"a: b\r\n" * 201 + b"\r\n",
    ):
        assert problem_on(connect(request)) == (431, "headers_too_large")
    largest = (START + b"a: ").ljust(2**16 - 4, b"a") + b"\r\n\r\n"
    assert connect(largest).recv(12) == b"HTTP/1.1 200"


def test_slow_headers_are_given_up(connect, monkeypatch):
    monkeypatch.setattr(asgi, "HEADER_SECONDS", 0.2)
    slow, silent = connect(START + b"a: b"), connect(b"")
    unread_body = connect(START + b"Content-Length: 9\r\n\r\n")
    answer_on(unread_body).read()
    unread_body.sendall(b"a")
    assert problem_on(slow) == (408, "headers_stalled")
    assert silent.recv(1) == unread_body.recv(1) == b""


def test_requests_queued_on_one_connection_are_bounded(connect):
    with connect((START + b"\r\n") * 100).makefile("rb") as answers:
        assert answers.read().count(b"HTTP/1.1 200") == asgi.MAX_PIPELINED + 1


def test_a_body_that_trickles_is_given_up(monkeypatch):
    monkeypatch.setattr(asgi, "STALL_SECONDS", 0.1)

    async def one_byte():
        await asyncio.sleep(0.01)
        return {"type": "http.request", "body": b"a", "more_body": True}

    with pytest.raises(InputError, match="16 KiB a second") as refusal:
        asyncio.run(asgi.read_body(one_byte, 100))
    assert refusal.value.code == "body_stalled"


def test_stalled_uploads_hold_up_others_only_once_the_shared_room_is_used(monkeypatch):
    monkeypatch.setattr(uploads, "TURN_SECONDS", 0.05)
    monkeypatch.setattr(uploads, "SHARED_BYTES", 6 * 2**20)
    gate = uploads.Uploads()

    async def upload(stalls):
        async def chunks():
            yield bytes(2**20)
            if stalls:
                await asyncio.Event().wait()

        async with gate.received(chunks()) as file:
            return len(file.read())

    async def crowd():
        stalled = [asyncio.create_task(upload(True)) for _ in range(5)]
        await asyncio.sleep(0)
        assert [await upload(False) for _ in range(2)] == [2**20] * 2
        stalled += [asyncio.create_task(upload(True)) for _ in range(4)]
        await asyncio.sleep(0)
        with pytest.raises(RateLimitError, match="waited"):
            await upload(False)

    asyncio.run(crowd())


def test_a_download_that_stalls_is_dropped(sqlite_registry, connect, monkeypatch):
    monkeypatch.setattr(downloads, "MAX_MEMORY_BYTES", 0)
    monkeypatch.setattr(downloads, "MAX_DISK_BYTES", 3 * 2**20)
    data, path, request = large_file(sqlite_registry, 1)
    other_data, other_path, _ = large_file(sqlite_registry, 2)
    with http_client(sqlite_registry) as client, closing(answer_on(connect(request))) as stalled:
        assert client.get(path).content == data
        assert client.get(other_path).json()["code"] == "too_many_downloads"
        monkeypatch.setattr(asgi, "STALL_SECONDS", 0.1)
        answers = (client.get(other_path) for _ in range(500))
        assert any(answer.content == other_data for answer in answers)
        with pytest.raises((http.client.IncompleteRead, ConnectionResetError)):
            stalled.read()


def test_large_answers_are_built_one_at_a_time():
    inside, crowds = [], []

    async def route(scope, receive, send):
        inside.append(scope)
        await asyncio.sleep(0)
        crowds.append(len(inside))
        inside.pop()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": bytes(2**20)})

    async def for_ever(*_):
        await asyncio.Event().wait()

    async def ask():
        app, scope = downloads.Downloads(route), {"type": "http", "method": "GET"}
        async with AsyncExitStack() as stack:
            for _ in range(3):
                asked = app(scope | {"path": "/download/a/b"}, for_ever, for_ever)
                stack.callback(asyncio.create_task(asked).cancel)
            for _ in range(100):
                await asyncio.sleep(0)

    asyncio.run(ask())
    assert crowds == [1, 1, 1]
