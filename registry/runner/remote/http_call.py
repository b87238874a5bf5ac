"""One request to the service over HTTP. Input goes whole, and output comes at the end."""

import base64
import json
import math
from contextlib import closing

from registry.client.connection import Request, Wait
from registry.client.http import error_in
from registry.client.transport import HttpTransport, NoAnswerError
from registry.content.text.urls import normal_url
from registry.errors import (
    InputError,
    RegistryError,
    TooLargeError,
    UnauthorizedError,
    UnreachableError,
)
from registry.runner.remote import RUNNER_VARIABLE, frames
from registry.runner.remote.unix_call import Json, Streams, connection_lost

_CHECK_ADDRESS = f"Check {RUNNER_VARIABLE}, that the service runs, and any proxy in between."


def ask(address: str, token: str | None, request: Json | None, streams: Streams) -> Json:
    """Run a step, or with no request ask for the service's status."""
    if not address.lower().startswith(("http://", "https://")):
        hint = "Write unix:/run/script-registry/runner.sock, or https://HOST."
        # Leave out what comes before an @, which may hold a password.
        shown = address.rpartition("@")[2][:300]
        message = f"{RUNNER_VARIABLE} is {shown!r}, which is not unix:PATH or a URL."
        raise InputError(message, code="bad_setting", hint=hint)
    url = normal_url(address)
    if not token:
        raise UnauthorizedError(
            f"The runner service at {url} needs a token. A saved one goes only to its registry.",
            hint="Set REGISTRY_TOKEN to a token whose name the service's rules list.",
        )
    headers = {"Authorization": f"Bearer {token}"}
    sent = Request("GET", "/v1/status", headers)
    if request is not None:
        body = request | {"stdin": _whole_input(streams)}
        content = json.dumps(body).encode()
        if len(content) > frames.MAX_REQUEST_BYTES:
            raise _too_large()
        sent = Request("POST", "/v1/execute", headers, content)
    # There is no timeout, since a run may be long. Dropping the connection ends the step.
    wait = Wait(math.inf, math.inf, streams.on_idle)
    try:
        with closing(HttpTransport(url)) as transport:
            response = transport.send(sent, wait)
    except UnreachableError as error:
        error.hint = _CHECK_ADDRESS
        raise _explained(error, sent, url) from None
    answer = response.json() or {}
    if "code" in answer or answer.keys().isdisjoint(("receipt", "rules")):
        raise _explained(error_in(response, url, "runner service"), sent, url)
    return answer


def _explained(error: RegistryError, sent: Request, url: str) -> RegistryError:
    may_have_run = isinstance(error, NoAnswerError) and not sent.is_repeatable
    return connection_lost(url) if may_have_run else error


def _whole_input(streams: Streams) -> str:
    if len(data := streams.read_all(frames.MAX_REQUEST_BYTES)) > frames.MAX_REQUEST_BYTES:
        raise _too_large()
    return base64.b64encode(data).decode()


def _too_large() -> TooLargeError:
    limit = frames.MAX_REQUEST_BYTES >> 20
    return TooLargeError(f"Over HTTP, input and files are at most {limit} MiB in base64.")
