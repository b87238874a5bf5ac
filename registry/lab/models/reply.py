"""The result of a call in one form for every provider: replies, token usage and errors.

The `*_at` functions read a provider's JSON, where any field may be missing or of the wrong type.
"""

import json
import math
import random
from collections.abc import Sequence
from typing import Any, NamedTuple

from registry.errors import RegistryError, TimedOutError

MAX_BACKOFF_SECONDS = 30.0

_MAX_DETAIL = 500
_LATER = "Try again later."
_BY_STATUS = {
    401: "provider_unauthorized",
    402: "provider_quota",
    403: "provider_unauthorized",
    408: "provider_failed",
    409: "provider_failed",
    429: "provider_rate_limited",
    503: "provider_overloaded",
    529: "provider_overloaded",
}
# The APIs answer 429 or 400 when credit runs out or a spending limit is met. Retrying is useless.
_QUOTA = (
    *("insufficient_quota", "billing_error", "billing_not_active", "billing_hard_limit"),
    *("spend_limit", "credit balance is too low", "API usage limits"),
)


class Usage(NamedTuple):
    """Tokens, and their cost in US dollars. What is unknown is None.

    `input_tokens` includes `cached_tokens`, and `output_tokens` includes reasoning.
    """

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    cost: float | None = None


class CommandRun(NamedTuple):
    """A command that an agent ran or tried to run. What its tool does not report is None."""

    command: str
    exit_code: int | None = None
    failed: bool | None = None


class Edit(NamedTuple):
    """A file that an agent touched.

    `change` is what the workspace shows: added, changed, removed, unchanged, or unseen for a path
    that is not compared. `reported` says whether the tool's own events name the file.
    """

    path: str
    change: str
    reported: bool = False


class Obstacle(NamedTuple):
    """What an agent's own tool put in its way: `tool_denied` or `sandbox_failed`."""

    code: str
    detail: str


class Reply(NamedTuple):
    """An answer and its measurements. `model` is the one that the provider says it used."""

    text: str
    output: Any = None
    model: str | None = None
    usage: Usage = Usage()
    seconds: float = 0.0
    commands: tuple[CommandRun, ...] = ()
    edits: tuple[Edit, ...] = ()
    obstacle: Obstacle | None = None


class Prices(NamedTuple):
    """US dollars for a million tokens. `cached` and `cache_write` are parts of the input."""

    input: float
    cached: float
    cache_write: float
    output: float


class Tokens(NamedTuple):
    """Counts, where `input` includes what was read from the cache and written to it."""

    input: int | None = None
    cached: int | None = None
    cache_write: int | None = None
    output: int | None = None


class Failure(NamedTuple):
    """A failure not yet raised. `detail` is the provider's text, and may contain an API key."""

    code: str
    detail: str = ""
    retry_after: float | None = None
    retryable: bool | None = None


class RawReply(NamedTuple):
    """A provider's or tool's response, before keys are redacted and the output is validated.

    `cost` is the tool's own figure, and `written` lists the paths that its events name.
    """

    text: str = ""
    model: str | None = None
    tokens: Tokens = Tokens()
    cost: float | None = None
    failure: Failure | None = None
    commands: tuple[CommandRun, ...] = ()
    written: tuple[str, ...] = ()
    edits: tuple[Edit, ...] = ()
    seconds: float = 0.0
    obstacle: Obstacle | None = None


class CallError(RegistryError):
    """A call that gave no usable answer. `reply` still holds whatever was measured."""

    reply = Reply("")
    retryable = True
    retry_after: float | None = None


class ProviderError(CallError):
    """The provider or the agent's tool failed. This says nothing about the model's ability."""

    code = "provider_failed"
    exit_code = 75


class BadOutputError(CallError):
    """The model answered, and the answer cannot be used."""

    code = "bad_output"


class CallTimedOutError(CallError, TimedOutError):
    """No answer came within the time limit."""

    code = "timed_out"
    exit_code = TimedOutError.exit_code


# The error's class, whether trying again may help, what happened, and the next step.
_ERRORS: dict[str, tuple[type[CallError], bool, str, str]] = {
    "provider_rate_limited": (ProviderError, True, "the provider limits the rate", _LATER),
    "provider_overloaded": (ProviderError, True, "the provider is overloaded", _LATER),
    "provider_failed": (ProviderError, True, "the provider failed", _LATER),
    "provider_unreachable": (
        ProviderError,
        True,
        "the provider cannot be reached",
        "Check the role's base_url, and that the server is running.",
    ),
    "provider_answer_lost": (
        ProviderError,
        True,
        "the connection broke after the request was sent",
        "The provider may have done the work, and may charge for it and for a second call.",
    ),
    "provider_unauthorized": (
        ProviderError,
        False,
        "the provider denied access",
        "Check the key in the variable that the role's key_variable names.",
    ),
    "provider_quota": (
        ProviderError,
        False,
        "the account's credit or quota is spent",
        "Check the billing settings with the provider.",
    ),
    "provider_rejected": (
        ProviderError,
        False,
        "the provider rejected the request",
        "Check the role's model, base_url and parameters, and the length of the prompt.",
    ),
    "agent_failed": (
        ProviderError,
        False,
        "the agent's tool failed",
        "Check the role's command, arguments and home, and the version of the tool.",
    ),
    "output_truncated": (
        BadOutputError,
        True,
        "the answer was cut off",
        "Raise the role's limit on output tokens, or ask for less.",
    ),
    "output_refused": (BadOutputError, False, "the model refused", "Reword the prompt."),
    "output_empty": (BadOutputError, True, "the answer is empty", "Reword the prompt."),
    "output_not_json": (
        BadOutputError,
        True,
        "the answer is not JSON",
        "Ask for JSON alone, or use a model that supports structured output.",
    ),
    "output_off_schema": (
        BadOutputError,
        True,
        "the answer does not fit the schema",
        "Describe the expected answer in the prompt.",
    ),
    "output_holds_key": (
        BadOutputError,
        False,
        "the agent wrote a key into the workspace",
        "The key has been taken out of those files. Consider replacing it.",
    ),
    "timed_out": (CallTimedOutError, True, "no answer came in time", "Raise the timeout."),
    "contract_timed_out": (
        CallTimedOutError,
        True,
        "the answer could not be checked in time",
        "Simplify the schema, or raise the timeout.",
    ),
}


def provider_failure(status: int | None, detail: str) -> Failure:
    """Classify a provider's error by its message and, if known, its HTTP status."""
    if any(text in detail for text in _QUOTA):
        return Failure("provider_quota", detail)
    default = "provider_failed" if status is None or status >= 500 else "provider_rejected"
    return Failure(_BY_STATUS.get(status or 0, default), detail)


def error_for(failure: Failure, reply: Reply, role: str | None = None) -> CallError:
    """Build the exception for a failure. Redact keys from its detail first."""
    kind, retryable, what, hint = _ERRORS[failure.code]
    detail = truncate_middle(" ".join(failure.detail.split()), _MAX_DETAIL)
    start = f"Role {role!r}: {what}" if role else what[0].upper() + what[1:]
    error = kind(f"{start} ({detail})." if detail else f"{start}.", code=failure.code, hint=hint)
    error.reply, error.retry_after = reply, failure.retry_after
    error.retryable = retryable if failure.retryable is None else failure.retryable
    return error


def retry_delay(error: CallError, attempt: int) -> float:
    """Return the seconds to wait after this failed attempt, counted from 1."""
    if error.retry_after is not None:
        return error.retry_after
    if not isinstance(error, ProviderError):
        return 0.0
    # The jitter keeps parallel trials from all coming back at once.
    return min(0.5 * 2.0 ** min(attempt - 1, 16), MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1)


def truncate_middle(text: str, length: int) -> str:
    """Truncate a text to about this length by removing its middle."""
    return text if len(text) <= length else f"{text[: length // 2]} … {text[-length // 2 :]}"


def sum_tokens(
    parts: Sequence[Any], uncached_key: str, read: str, written: str, output: str
) -> Tokens:
    """Sum the usage objects of a provider that counts cached tokens separately from the input."""
    uncached, cached, cache_write, out = (
        _sum([count_at(part, key) for part in parts])
        for key in (uncached_key, read, written, output)
    )
    whole = None if uncached is None else uncached + (cached or 0) + (cache_write or 0)
    return Tokens(whole, cached, cache_write, out)


def price_usage(tokens: Tokens, prices: Prices | None, reported_cost: float | None) -> Usage:
    """Price the tokens. Without prices, the cost is the one that the tool reported, if any."""
    # Every prompt has tokens, so no input means that nothing was counted.
    if not tokens.input:
        return Usage()
    cost = reported_cost if prices is None else _cost(tokens, prices)
    return Usage(tokens.input, tokens.cached, tokens.output, cost)


def json_or_none(data: bytes | str) -> Any:
    """Return the JSON value, or None if this is not JSON."""
    try:
        return json.loads(data)
    except (ValueError, RecursionError):
        return None


def at(value: Any, *path: str) -> Any:
    """Follow keys through nested objects, or return None."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def text_at(value: Any, *path: str) -> str:
    """Return a string, or an empty one."""
    found = at(value, *path)
    return found if isinstance(found, str) else ""


def count_at(value: Any, *path: str) -> int | None:
    """Return a whole number that can be a count, or None."""
    found = at(value, *path)
    return found if type(found) is int and 0 <= found < 2**53 else None


def amount_at(value: Any, *path: str) -> float | None:
    """Return a finite number above zero, or None."""
    found = at(value, *path)
    if isinstance(found, float):
        return found if 0 < found < math.inf else None
    return count_at(found) or None


def list_at(value: Any, *path: str) -> list[Any]:
    """Return a list, or an empty one."""
    found = at(value, *path)
    return found if isinstance(found, list) else []


def object_at(value: Any, *path: str) -> dict[str, Any]:
    """Return an object, or an empty one."""
    found = at(value, *path)
    return found if isinstance(found, dict) else {}


def joined_text(blocks: list[Any]) -> str:
    """Return the text of a message's content, without its reasoning and tool calls."""
    return "".join(text_at(block, "text") for block in blocks if at(block, "type") == "text")


def _cost(tokens: Tokens, prices: Prices) -> float | None:
    cached, written = tokens.cached or 0, tokens.cache_write or 0
    if tokens.input is None or tokens.output is None or cached + written > tokens.input:
        return None
    counts = (tokens.input - cached - written, cached, written, tokens.output)
    return sum(count * price for count, price in zip(counts, prices, strict=True)) / 1e6


def _sum(counts: list[int | None]) -> int | None:
    return None if not counts or None in counts else sum(filter(None, counts))
