"""What a request may cost before the server knows who sent it, and how many may upload at once."""

import asyncio
import http.client
import json
from contextlib import AsyncExitStack, closing

import httpx
import pytest

from registry import asgi
from registry.errors import RateLimitError
from registry.server.auth.sessions import open_session
from registry.server.catalogue import uploads
from registry.server.http import rate_limit
from tests.support.registries import http_client


@pytest.fixture
def three_tries(monkeypatch):
    monkeypatch.setattr(rate_limit, "BURST", 3)
    monkeypatch.setattr(rate_limit, "PER_SECOND", 1e-6)


def answer_without_a_body(registry, path, token):
    """Announce a body and send none of it."""
    with closing(http.client.HTTPConnection(registry.url.removeprefix("http://"))) as connection:
        headers = {"Authorization": f"Bearer {token}", "Content-Length": "1000000"}
        connection.request("POST", path, headers=headers)
        with connection.getresponse() as response:
            return json.load(response)["code"]


def test_a_caller_is_refused_before_the_body_is_read(sqlite_registry):
    reader = sqlite_registry.create_token("read")
    assert answer_without_a_body(sqlite_registry, "/v1/log", "wrong") == "unauthorized"
    assert answer_without_a_body(sqlite_registry, "/v1/versions", "wrong") == "unauthorized"
    assert answer_without_a_body(sqlite_registry, "/v1/versions", reader) == "missing_scope"


def test_a_body_that_stalls_is_given_up(sqlite_registry, monkeypatch):
    monkeypatch.setattr(asgi, "STALL_SECONDS", 0.05)
    for path in ("/v1/versions", "/v1/check"):
        assert answer_without_a_body(sqlite_registry, path, sqlite_registry.token) == "body_stalled"


def test_unknown_tokens_are_rate_limited_and_valid_ones_never(sqlite_registry, three_tries):
    with http_client(sqlite_registry, "wrong") as guesser:
        codes = [guesser.get("/v1/status").json()["code"] for _ in range(4)]
        assert codes == ["unauthorized"] * 3 + ["rate_limited"]
        elsewhere = guesser.get("/v1/status", headers={"X-Forwarded-For": "192.0.2.1"})
        assert elsewhere.json()["code"] == "unauthorized"
    with http_client(sqlite_registry, sqlite_registry.create_token("read")) as never_seen:
        assert never_seen.get("/v1/status").status_code == 200


def test_anonymous_posts_are_rate_limited_and_a_session_is_not(sqlite_registry, three_tries):
    url = sqlite_registry.url
    secret = open_session(sqlite_registry.context, url, sqlite_registry.key.key.id)
    cookie = f"registry-session-{httpx.URL(url).port}"
    with httpx.Client(base_url=url, headers={"Origin": url}, verify=False, timeout=60) as browser:
        forged = {"Cookie": f"{cookie}=forged"}
        tries = [browser.post("/sign-in/challenge", headers=forged) for _ in range(4)]
        assert [each.status_code for each in tries] == [200, 200, 200, 429]
        assert tries[-1].json()["code"] == "rate_limited"
        signed_in = {"Cookie": f"{cookie}={secret}"}
        assert browser.post("/sign-in/challenge", headers=signed_in).status_code == 200
    sqlite_registry.publish("still-works", {"a.sh": "true"})


def test_one_ipv6_network_is_one_address():
    hosts = ("2001:db8::1", "2001:db8::2", "2001:db8:1::1", "::ffff:192.0.2.1", "192.0.2.1")
    first, second, third, mapped, plain = (rate_limit.address_of({"client": (h, 1)}) for h in hosts)
    assert first == second != third
    assert mapped == plain


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_bodies_from_windows_read_the_same(sqlite_registry, encoding):
    def post(path, body):
        data = json.dumps(body, indent=1, ensure_ascii=False).replace("\n", "\r\n").encode(encoding)
        with http_client(sqlite_registry) as client:
            return client.post(path, content=data).json()

    digest = sqlite_registry.publish("plain", {"é.txt": "é\r\n"})
    files = [{"path": "é.txt", "text": "é\r\n"}]
    assert post("/v1/versions", {"name": "other", "files": files})["digest"] == digest
    assert post("/v1/check", {"refs": ["other"]})["verdicts"][0]["digest"] == digest


async def chunks_of(data):
    yield data


def test_too_many_uploads_are_refused_until_one_ends():
    async def upload_past_the_limit():
        gate = uploads.Uploads()
        async with AsyncExitStack() as stack:
            for _ in range(uploads.MAX_UPLOADS):
                await stack.enter_async_context(gate.received(chunks_of(b"{}")))
            with pytest.raises(RateLimitError) as refusal:
                await stack.enter_async_context(gate.received(chunks_of(b"{}")))
        async with gate.received(chunks_of(b"later")) as upload:
            return refusal.value.code, upload.read()

    assert asyncio.run(upload_past_the_limit()) == ("too_many_uploads", b"later")


@pytest.mark.parametrize(
    ("data", "at_once"), [(b"{}", 3), (b"PK", 1), (bytes(uploads.SMALL_BYTES + 1), 1)], ids=range(3)
)
def test_whatever_can_be_large_is_unpacked_alone(data, at_once):
    gate, inside, crowds = uploads.Uploads(), [], []

    async def upload():
        async with gate.received(chunks_of(data)):
            inside.append(data)
            await asyncio.sleep(0)
            crowds.append(len(inside))
            inside.pop()

    async def upload_three():
        await asyncio.gather(upload(), upload(), upload())

    asyncio.run(upload_three())
    assert max(crowds) == at_once
