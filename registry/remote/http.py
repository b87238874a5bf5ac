"""One request to the service over HTTP. Input goes whole, and output comes at the end."""

import asyncio
import base64
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import httpx

from registry.client.http import CONNECT_TIMEOUT, tls_context
from registry.client.proxies import proxy_for
from registry.errors import InputError, TooLargeError, UnreachableError
from registry.remote import RUNNER_VARIABLE, frames
from registry.remote.connection import Json, Streams, connection_lost, error_from
from registry.text.urls import normal_url

_POLL_SECONDS = 0.05
_CHECK_ADDRESS = f"Check {RUNNER_VARIABLE}, that the service runs, and any proxy in between."


def ask(address: str, token: str | None, request: Json | None, streams: Streams) -> Json:
    """Run a step, or with no request ask for the service's status."""
    if not address.lower().startswith(("http://", "https://")):
        hint = "Write unix:/run/script-registry/runner.sock, or https://HOST."
        message = f"{RUNNER_VARIABLE} is {address[:300]!r}, which is not unix:PATH or a URL."
        raise InputError(message, code="bad_setting", hint=hint)
    url = normal_url(address)
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    sent = httpx.Request("GET", f"{url}/v1/status", headers=headers)
    if request is not None:
        body = request | {"stdin": _whole_input(streams)}
        content = json.dumps(body).encode()
        if len(content) > frames.MAX_REQUEST_BYTES:
            raise _too_large()
        sent = httpx.Request("POST", f"{url}/v1/execute", headers=headers, content=content)
    # Only a task can be cancelled in mid-request, and the caller may have a loop of its own.
    with ThreadPoolExecutor(1) as thread:
        stop = threading.Event()
        response = thread.submit(asyncio.run, _send(url, sent, stop))
        try:
            while not wait([response], _POLL_SECONDS).done:
                streams.on_idle()
        finally:
            stop.set()
    return _answer(url, response.result())


async def _send(url: str, request: httpx.Request, stop: threading.Event) -> httpx.Response:
    """Wait for as long as the run takes. Dropping the connection ends the step."""
    request.extensions["timeout"] = httpx.Timeout(None, connect=CONNECT_TIMEOUT).as_dict()
    verify = url.startswith("https:") and tls_context()
    async with httpx.AsyncClient(proxy=proxy_for(url), verify=verify, trust_env=False) as client:
        sending = asyncio.create_task(client.send(request))
        while not (await asyncio.wait([sending], timeout=_POLL_SECONDS))[0]:
            if stop.is_set():
                sending.cancel()
        try:
            return sending.result()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            message = f"Cannot reach the runner service at {url}: {error or 'no answer'}."
            raise UnreachableError(message, hint=_CHECK_ADDRESS) from None
        except httpx.HTTPError:
            raise connection_lost(url) from None


def _answer(url: str, response: httpx.Response) -> Json:
    try:
        answer = dict(response.json())
    except (ValueError, TypeError):
        answer = {}
    if "code" in answer:
        raise error_from(answer)
    if answer.keys().isdisjoint(("receipt", "rules")):
        # A proxy that lost the service, or gave up waiting, says nothing of what the step did.
        if response.status_code in (502, 504):
            raise connection_lost(url)
        message = f"{url} answered with HTTP {response.status_code}, and is no runner service."
        raise UnreachableError(message, hint=_CHECK_ADDRESS)
    return answer


def _whole_input(streams: Streams) -> str:
    data = bytearray()
    is_terminal = streams.source is not None and os.isatty(streams.source)
    while not is_terminal and (chunk := streams.read()):
        data += chunk
        if len(data) > frames.MAX_REQUEST_BYTES:
            raise _too_large()
    return base64.b64encode(data).decode()


def _too_large() -> TooLargeError:
    limit = frames.MAX_REQUEST_BYTES >> 20
    return TooLargeError(f"Over HTTP, input and files are at most {limit} MiB in base64.")
