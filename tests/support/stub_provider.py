"""A scripted model provider on loopback, for model calls and for real coding agents.

It speaks OpenAI's Chat Completions and Responses, Anthropic's Messages and Gemini's
generateContent. The path of a request chooses the API.
"""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

import pytest


class Say(NamedTuple):
    """An answer. `input_tokens` includes `cached_tokens`. `tool` is a name and its arguments."""

    text: str = ""
    model: str | None = None
    input_tokens: int = 100
    cached_tokens: int = 0
    output_tokens: int = 10
    stop: str = "end"
    tool: tuple[str, dict] | None = None


class Fail(NamedTuple):
    """An error in the API's own shape. `kind` replaces the usual type for the status."""

    status: int
    message: str = "The stub provider failed."
    retry_after: Any = None
    kind: str | None = None


class Raw(NamedTuple):
    """Exactly these bytes. With `drip`, a space follows them again and again without end."""

    body: bytes
    status: int = 200
    headers: tuple[tuple[str, str], ...] = ()
    drip: bool = False


class Hang(NamedTuple):
    """No answer until the provider stops."""


class Request(NamedTuple):
    """A request as it came. Header names are in lower case."""

    path: str
    headers: dict[str, str]
    body: Any


class StubProvider:
    """Plays its script in order, and then repeats the last item."""

    def __init__(self):
        self.requests = []
        self.stopping = threading.Event()
        self._script = [Say("Hello.")]
        self._lock = threading.Lock()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.provider = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopping.set()
        self._server.shutdown()
        self._server.server_close()

    def script(self, *items):
        """Set the answers. An item may be a function that makes one from the request."""
        with self._lock:
            self._script = list(items)

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            item = self._script.pop(0) if len(self._script) > 1 else self._script[0]
            number = len(self.requests)
        item = item(request) if callable(item) else item
        if isinstance(item, Fail):
            return _failure(request, item)
        return _success(request, item, number) if isinstance(item, Say) else item


@pytest.fixture
def provider():
    """A running stub provider."""
    with StubProvider() as running:
        yield running


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        provider = self.server.provider
        answer = provider.answer(Request(self.path, headers, body))
        if isinstance(answer, Hang):
            provider.stopping.wait()
            return
        with suppress(ConnectionError):
            self.send_response(answer.status)
            for name, value in answer.headers:
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(answer.body)
            while answer.drip and not provider.stopping.wait(0.02):
                self.wfile.write(b" ")

    def log_message(self, *_):
        """Keep the tests' output clean."""


_ANTHROPIC_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


def _failure(request, fail):
    if "/messages" in request.path:
        kind = fail.kind or _ANTHROPIC_ERRORS.get(fail.status, "api_error")
        body = {"type": "error", "error": {"type": kind, "message": fail.message}}
    elif "/models/" in request.path:
        body = {"error": {"code": fail.status, "message": fail.message, "status": fail.kind}}
    else:
        kind = fail.kind or ("server_error" if fail.status >= 500 else "invalid_request_error")
        body = {"error": {"message": fail.message, "type": kind, "param": None, "code": fail.kind}}
    waits = () if fail.retry_after is None else (("Retry-After", str(fail.retry_after)),)
    plain = _json(body)
    return plain._replace(status=fail.status, headers=plain.headers + waits)


def _success(request, say, number):
    asked = request.body.get("model") or request.path.rpartition("/")[2].partition(":")[0]
    say = say._replace(model=say.model or asked)
    streamed = request.body.get("stream") or "alt=sse" in request.path
    for part, api in _APIS:
        if part in request.path:
            whole, events = api(say, f"stand_in_{number}")
            return _stream(events) if streamed else _json(whole)
    return _failure(request, Fail(404, "No such path."))


def _json(body):
    return Raw(json.dumps(body).encode(), headers=(("Content-Type", "application/json"),))


def _stream(events):
    text = ""
    for event in events:
        name = f"event: {event['type']}\n" if "type" in event else ""
        text += f"{name}data: {event if event == '[DONE]' else json.dumps(event)}\n\n"
    return Raw(text.encode(), headers=(("Content-Type", "text/event-stream"),))


def _chat(say, identity):
    message = {"role": "assistant", "content": say.text, "refusal": None}
    finish = "length" if say.stop == "length" else "stop"
    if say.stop == "refusal":
        message |= {"content": None, "refusal": say.text}
    if say.tool:
        function = {"name": say.tool[0], "arguments": json.dumps(say.tool[1])}
        called = {"index": 0, "id": identity, "type": "function", "function": function}
        message["tool_calls"], finish = [called], "tool_calls"
    usage = {
        "prompt_tokens": say.input_tokens,
        "completion_tokens": say.output_tokens,
        "total_tokens": say.input_tokens + say.output_tokens,
        "prompt_tokens_details": {"cached_tokens": say.cached_tokens},
    }
    frame = {"id": identity, "created": 0, "model": say.model, "usage": usage}
    choice = {"index": 0, "finish_reason": finish}
    whole = frame | {"object": "chat.completion", "choices": [choice | {"message": message}]}
    chunk = frame | {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
    return whole, [chunk, "[DONE]"]


def _responses(say, identity):
    content = [{"type": "output_text", "text": say.text, "annotations": []}]
    item = {"type": "message", "id": identity, "role": "assistant", "content": content}
    if say.tool:
        # Codex groups an MCP server's tools, which a script names as NAMESPACE.TOOL.
        namespace, _, name = say.tool[0].rpartition(".")
        item = {"type": "function_call", "id": identity, "call_id": identity, "name": name}
        item["arguments"] = json.dumps(say.tool[1])
        item |= {"namespace": namespace} if namespace else {}
    usage = {
        "input_tokens": say.input_tokens,
        "input_tokens_details": {"cached_tokens": say.cached_tokens},
        "output_tokens": say.output_tokens,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": say.input_tokens + say.output_tokens,
    }
    whole = {"id": identity, "model": say.model, "output": [item], "usage": usage}
    reason = {"length": "max_output_tokens", "refusal": "content_filter"}.get(say.stop)
    whole["status"] = "incomplete" if reason else "completed"
    whole["incomplete_details"] = reason and {"reason": reason}
    return whole, [
        {"type": "response.created", "response": {"id": identity, "model": say.model}},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": f"response.{whole['status']}", "response": whole},
    ]


def _messages(say, identity):
    block = {"type": "text", "text": say.text}
    start, delta = block | {"text": ""}, {"type": "text_delta", "text": say.text}
    stop = {"end": "end_turn", "length": "max_tokens"}.get(say.stop, say.stop)
    if say.tool:
        block = {"type": "tool_use", "id": identity, "name": say.tool[0], "input": say.tool[1]}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(say.tool[1])}
        start, stop = block | {"input": {}}, "tool_use"
    usage = {
        "input_tokens": say.input_tokens - say.cached_tokens,
        "cache_read_input_tokens": say.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": say.output_tokens,
    }
    frame = {"id": identity, "type": "message", "role": "assistant", "model": say.model}
    opening = frame | {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
    return frame | {"content": [block], "stop_reason": stop, "usage": usage}, [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": start},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage},
        {"type": "message_stop"},
    ]


def _gemini(say, identity):
    part = {"text": say.text}
    if say.tool:
        part = {"functionCall": {"name": say.tool[0], "args": say.tool[1]}}
    finish = {"end": "STOP", "length": "MAX_TOKENS", "refusal": "SAFETY"}[say.stop]
    # Gemini counts thinking apart from the answer, so some of the output goes there.
    thoughts = say.output_tokens // 5
    whole = {
        "responseId": identity,
        "modelVersion": say.model,
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": finish}],
        "usageMetadata": {
            "promptTokenCount": say.input_tokens,
            "cachedContentTokenCount": say.cached_tokens,
            "candidatesTokenCount": say.output_tokens - thoughts,
            "thoughtsTokenCount": thoughts,
            "totalTokenCount": say.input_tokens + say.output_tokens,
        },
    }
    return whole, [whole]


_APIS = (
    ("/v1/chat/completions", _chat),
    ("/v1/responses", _responses),
    ("/v1/messages", _messages),
    ("/models/", _gemini),
)
