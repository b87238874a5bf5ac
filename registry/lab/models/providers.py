"""Clients for Anthropic's Messages API and for OpenAI-compatible Chat Completions APIs."""

import json
import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, NamedTuple

from registry.client.connection import MAX_RESPONSE_BYTES
from registry.client.proxies import proxy_for
from registry.lab.models.reply import (
    Failure,
    RawReply,
    Tokens,
    at,
    count_at,
    joined_text,
    json_or_none,
    list_at,
    object_at,
    provider_failure,
    sum_tokens,
    text_at,
)
from registry.lab.models.roles import Role
from registry.lab.models.structured_output import Schema, prompt_with_schema, wants_json

_CONNECT_SECONDS = 10.0
_SHOULD_RETRY = {"true": True, "false": False}

ANTHROPIC_URL = "https://api.anthropic.com"
# Thinking counts against this limit. With a much higher one, an unstreamed request may time out.
DEFAULT_MAX_TOKENS = 16_000
ANTHROPIC_VERSION = "2023-06-01"

_ANTHROPIC_USAGE = (
    "input_tokens",
    "cache_read_input_tokens",
    "cache_creation_input_tokens",
    "output_tokens",
)
_ANTHROPIC_STOPS = {
    "max_tokens": "output_truncated",
    "model_context_window_exceeded": "output_truncated",
    "pause_turn": "output_truncated",
    "refusal": "output_refused",
    "schema_enforcement_failed": "output_off_schema",
}
_SUPPORTED_KEYWORDS = ("type", "description", "title", "required", "enum")
_MAX_OPTIONAL = 24
_PLAIN_TYPES = ("string", "integer", "number", "boolean", "null")

OPENAI_URL = "https://api.openai.com/v1"

_OPENAI_STOPS = {
    "length": "output_truncated",
    "content_filter": "output_refused",
    "error": "provider_failed",
}


class _ProviderResponse(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


def ask_anthropic(
    role: Role,
    key: str | None,
    prompt: str,
    system: str | None,
    schema: Schema | None,
    timeout: float,
) -> RawReply:
    body = {"max_tokens": DEFAULT_MAX_TOKENS, **role.parameters, "model": role.model}
    enforced = _anthropic_schema(schema) if wants_json(schema) else None
    if _optional_properties(enforced) > _MAX_OPTIONAL:
        enforced = None
    if enforced:
        described = {"format": {"type": "json_schema", "schema": enforced}}
        body["output_config"] = described | object_at(body, "output_config")
    if enforced != schema:
        prompt = prompt_with_schema(schema, prompt)
    if system:
        body["system"] = system
    body["messages"] = [{"role": "user", "content": prompt}]
    headers = {"anthropic-version": ANTHROPIC_VERSION} | ({"x-api-key": key} if key else {})
    url = f"{role.base_url or ANTHROPIC_URL}/v1/messages"
    raw = _post(url, headers, body, timeout, _read_anthropic)
    value = json_or_none(raw.text) if enforced else None
    if (spelt := _with_enum_case(value, enforced)) != value:
        return raw._replace(text=json.dumps(spelt, ensure_ascii=False))
    return raw


def ask_openai(
    role: Role,
    key: str | None,
    prompt: str,
    system: str | None,
    schema: Schema | None,
    timeout: float,
) -> RawReply:
    body = {**role.parameters, "model": role.model}
    if schema and schema.get("type") == "object" and "response_format" not in body:
        # Strict mode refuses most schemas that people write, and the answer is checked anyway.
        described = {"name": "output", "schema": schema}
        body["response_format"] = {"type": "json_schema", "json_schema": described}
    else:
        prompt = prompt_with_schema(schema, prompt)
    instructions = [{"role": "system", "content": system}] if system else []
    body["messages"] = [*instructions, {"role": "user", "content": prompt}]
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    url = f"{role.base_url or OPENAI_URL}/chat/completions"
    return _post(url, headers, body, timeout, _read_openai)


def _post(
    url: str,
    headers: Mapping[str, str],
    body: Mapping[str, Any],
    timeout: float,
    read: Callable[[Any], RawReply | None],
) -> RawReply:
    """POST the body, and parse the response with `read`, which returns None for a wrong shape."""
    response, seconds = _exchange(url, headers, json.dumps(body).encode(), timeout)
    if isinstance(response, Failure):
        return RawReply(failure=response, seconds=seconds)
    document = json_or_none(response.body)
    # Some gateways send an error with status 200.
    if response.status != 200 or at(document, "error"):
        return RawReply(failure=_failure(response, document), seconds=seconds)
    malformed = Failure("provider_failed", f"{url} did not answer as the API does")
    return (read(document) or RawReply(failure=malformed))._replace(seconds=seconds)


def _exchange(
    url: str, headers: Mapping[str, str], data: bytes, timeout: float
) -> tuple[_ProviderResponse | Failure, float]:
    """Send the request on a thread, since httpx times out each read, not the whole response."""
    import httpx

    from registry.tls import tls_context

    timed_out = Failure("timed_out", f"the limit is {timeout:g} s")
    if timeout <= 0:
        return timed_out, 0.0
    result: Future[_ProviderResponse | Failure] = Future()
    client = httpx.Client(
        proxy=proxy_for(url),
        verify=tls_context() if url.startswith("https:") else False,
        trust_env=False,
        headers={"Content-Type": "application/json", **headers},
        # Connecting gives up first, to tell an unreachable server from a slow model.
        timeout=httpx.Timeout(timeout, connect=min(_CONNECT_SECONDS, timeout * 0.9)),
    )
    started = time.monotonic()

    def receive() -> _ProviderResponse | Failure:
        with client, client.stream("POST", url, content=data) as response:
            body = bytearray()
            for chunk in response.iter_bytes():
                body += chunk
                if time.monotonic() - started > timeout:
                    return timed_out
                if len(body) > MAX_RESPONSE_BYTES:
                    return Failure("provider_failed", "its answer is too large")
            return _ProviderResponse(response.status_code, response.headers, bytes(body))

    def work() -> None:
        try:
            result.set_result(receive())
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            result.set_result(timed_out)
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            cause = str(error) or type(error).__name__
            was_sent = isinstance(error, httpx.ReadError | httpx.RemoteProtocolError)
            code = "provider_answer_lost" if was_sent else "provider_unreachable"
            result.set_result(Failure(code, f"{url}: {cause}"))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        return result.result(timeout), time.monotonic() - started
    except TimeoutError:
        return timed_out, time.monotonic() - started


def _failure(response: _ProviderResponse, document: Any) -> Failure:
    error = at(document, "error")
    kinds = (text_at(error, *path) for path in (["type"], ["code"], ["details", "error_code"]))
    message = text_at(error, "message") or text_at(error) or response.body.decode(errors="replace")
    label = " ".join(dict.fromkeys(filter(None, [f"HTTP {response.status}", *kinds])))
    status = count_at(error, "code") if response.status == 200 else response.status
    return provider_failure(status, f"{label}: {message}" if message else label)._replace(
        retry_after=_retry_after(response.headers),
        retryable=_SHOULD_RETRY.get(response.headers.get("x-should-retry", "")),
    )


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if 0 <= (seconds := float(headers[name]) / per_second) < math.inf:
                return seconds
    with suppress(KeyError, ValueError, OverflowError):
        moment = parsedate_to_datetime(headers["retry-after"])
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        return max((moment - datetime.now(UTC)).total_seconds(), 0.0)
    return None


def _anthropic_schema(schema: Any) -> dict[str, Any] | None:
    """Return the subset of a schema that Anthropic accepts, or None if there is none.

    The API refuses bounds such as `minimum`, and any object that allows unnamed properties.
    """
    kind = at(schema, "type")
    supported = {
        key: value for key, value in object_at(schema).items() if key in _SUPPORTED_KEYWORDS
    }
    if kind == "array":
        items = None if "prefixItems" in schema else _anthropic_schema(at(schema, "items"))
        return items and supported | {"items": items}
    if kind != "object":
        return supported if kind in _PLAIN_TYPES else None
    named = {
        name: _anthropic_schema(part) for name, part in object_at(schema, "properties").items()
    }
    if not named or None in named.values() or not named.keys() >= {*list_at(schema, "required")}:
        return None
    is_open = schema.get("additionalProperties") or "patternProperties" in schema
    return None if is_open else supported | {"properties": named, "additionalProperties": False}


def _optional_properties(schema: Any) -> int:
    """Count them at every depth, as Anthropic does."""
    named = object_at(schema, "properties")
    parts = [*named.values(), *filter(None, [at(schema, "items")])]
    own = len(named.keys() - {*list_at(schema, "required")})
    return own + sum(map(_optional_properties, parts))


def _with_enum_case(value: Any, schema: Any) -> Any:
    """Spell each of an enum's values as the schema does, since Anthropic may change its case."""
    if schema and isinstance(value, dict):
        return {k: _with_enum_case(v, at(schema, "properties", k)) for k, v in value.items()}
    if schema and isinstance(value, list):
        return [_with_enum_case(item, at(schema, "items")) for item in value]
    choices = [each for each in list_at(schema, "enum") if isinstance(each, str)]
    alike = [each for each in choices if isinstance(value, str) and each.lower() == value.lower()]
    return alike[0] if len(alike) == 1 else value


def _read_anthropic(document: Any) -> RawReply | None:
    if not isinstance(at(document, "content"), list):
        return None
    stop = text_at(document, "stop_reason")
    return RawReply(
        text=joined_text(document["content"]),
        model=text_at(document, "model"),
        tokens=sum_tokens([at(document, "usage")], *_ANTHROPIC_USAGE),
        failure=Failure(_ANTHROPIC_STOPS[stop], f"stop_reason is {stop}")
        if stop in _ANTHROPIC_STOPS
        else None,
    )


def _read_openai(document: Any) -> RawReply | None:
    choice = next(iter(list_at(document, "choices")), None)
    if not (message := object_at(choice, "message")):
        return None
    failure = None
    if refusal := text_at(message, "refusal"):
        failure = Failure("output_refused", refusal)
    elif (finish := text_at(choice, "finish_reason")) in _OPENAI_STOPS:
        failure = Failure(_OPENAI_STOPS[finish], f"finish_reason is {finish}")
    return RawReply(
        text=text_at(message, "content") or joined_text(list_at(message, "content")),
        model=text_at(document, "model"),
        tokens=_openai_tokens(at(document, "usage")),
        failure=failure,
    )


def _openai_tokens(usage: Any) -> Tokens:
    prompt, output = count_at(usage, "prompt_tokens"), count_at(usage, "completion_tokens")
    total = count_at(usage, "total_tokens")
    # Some servers count reasoning in the total alone.
    if prompt is not None and output is not None and total is not None:
        output = max(output, total - prompt)
    return Tokens(
        input=prompt,
        cached=count_at(usage, "prompt_tokens_details", "cached_tokens"),
        cache_write=count_at(usage, "prompt_tokens_details", "cache_write_tokens"),
        output=output,
    )
