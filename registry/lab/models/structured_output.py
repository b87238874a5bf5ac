"""Asks for output that fits a JSON Schema, and validates it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from registry.core.parsing import parse_json
from registry.errors import InputError
from registry.lab.models.reply import Failure, Reply, error_for
from registry.lab.models.validation import DEFAULT_SECONDS, ContractTimedOutError, find_violation

Schema = Mapping[str, Any]

_FENCE = re.compile(r"(?im)^```(?:json)?[ \t\r]*$")


def wants_json(schema: Schema | None) -> bool:
    """Return whether the answer must be JSON. A string schema applies to the plain text."""
    return schema is not None and schema.get("type") != "string"


def prompt_with_schema(schema: Schema | None, prompt: str) -> str:
    """Append the schema to the prompt, for a provider that has no other way to take it."""
    if not wants_json(schema):
        return prompt
    described = json.dumps(schema, ensure_ascii=False)
    return f"{prompt}\n\nGive as your final answer only JSON that fits this schema:\n{described}"


def parse_output(text: str, schema: Schema | None, seconds: float = DEFAULT_SECONDS) -> Any:
    """Return the value that the text holds, or raise BadOutputError."""
    output, failure = read_answer(text, schema, seconds)
    if failure:
        raise error_for(failure, Reply(text))
    return output


def read_answer(
    text: str, schema: Schema | None, seconds: float = DEFAULT_SECONDS
) -> tuple[Any, Failure | None]:
    """Like `read_output`, but accept JSON inside a Markdown code fence."""
    return read_output(_unfenced(text) if wants_json(schema) else text, schema, seconds)


def read_output(
    text: str, schema: Schema | None, seconds: float = DEFAULT_SECONDS
) -> tuple[Any, Failure | None]:
    """Parse and validate a text. Return its value, or a failure."""
    output = text
    if wants_json(schema):
        try:
            output = parse_json(text.encode(errors="replace"), "it")
        except InputError as error:
            reason = error.message.removeprefix("it is not valid JSON: ").removesuffix(".")
            return None, Failure("output_not_json", reason)
    try:
        problem = schema_violation(output, schema, seconds)
    except ContractTimedOutError as error:
        return None, Failure(error.code, f"{error.message} {error.hint}".removesuffix("."))
    return (None, Failure("output_off_schema", problem)) if problem else (output, None)


def schema_violation(
    value: Any, schema: Schema | None, seconds: float = DEFAULT_SECONDS
) -> str | None:
    """Describe how a value violates a schema, or return None. Trailing newlines are ignored."""
    if schema is None:
        return None
    if isinstance(value, str) and not wants_json(schema):
        value = value.rstrip("\r\n")
    return find_violation(value, schema, seconds)


def _unfenced(text: str) -> str:
    """Return the content of the only Markdown code fence, or else the whole text."""
    parts = _FENCE.split(text)
    return parts[1] if len(parts) == 3 else text
