"""Reads and validates the model map (models.toml)."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from registry.content.bundles.secret_scan import refuse_secret_in
from registry.content.text.urls import normal_url
from registry.core.parsing import Table, did_you_mean, parse_toml
from registry.core.step import read_hosts
from registry.errors import InputError
from registry.lab.models.agents.agent_runs import read_home
from registry.lab.models.reply import Prices
from registry.lab.models.roles import (
    AGENT_PROVIDERS,
    COMMON_KEY_VARIABLES,
    MODEL_PROVIDERS,
    VANILLA,
    Role,
)

_CODE = "bad_model_map"
_PROVIDERS = (*MODEL_PROVIDERS, *AGENT_PROVIDERS)
_COMMON_KEYS = ("provider", "model", "base_url", "key_variable")
DEFAULT_KEY_VARIABLES = {
    "openai": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "claude-code": "ANTHROPIC_API_KEY",
    "codex": "OPENAI_API_KEY",
    "gemini": "GEMINI_API_KEY",
}
_KEY_SUGGESTIONS = {
    **dict.fromkeys(("url", "endpoint", "api_base"), "base_url"),
    **dict.fromkeys(("api_key_env", "key_env"), "key_variable"),
    **dict.fromkeys(("params", "temperature", "max_tokens", "top_p", "seed"), "parameters"),
    "args": "arguments",
    "parameters": "arguments",
    "env": "pass_variables",
}
_SECRET_NAMES = ("key", "api_key", "apikey", "token", "authorization")
_RESERVED_PARAMETERS = ("model", "messages", "system", "stream", "n", "tools")
_KEY_HINT = 'Keep the key in a variable, and name that: key_variable = "MY_API_KEY".'


class ModelMap(NamedTuple):
    """Roles by name. `source` names the map in errors, and `file` is where it was read."""

    roles: Mapping[str, Role]
    source: str = "the model map"
    file: Path | None = None

    @property
    def key_variables(self) -> frozenset[str]:
        """The variables to withhold from other nodes: the roles' keys and common provider keys."""
        return COMMON_KEY_VARIABLES.union(
            filter(None, (r.key_variable for r in self.roles.values()))
        )

    def role(self, name: str) -> Role:
        """Return a role, or raise `unknown_role`."""
        if name not in self.roles:
            hint = (
                did_you_mean(name, self.roles) or f"Add [roles.{name}] with a provider and model."
            )
            message = f"There is no role {name!r} in {self.source}."
            raise InputError(message, code="unknown_role", hint=hint)
        return self.roles[name]

    def to_json(self) -> dict[str, Any]:
        """Return the map with no secret in it, in a form that `parse_model_map` reads."""
        return {"roles": {name: self.roles[name].to_json() for name in sorted(self.roles)}}


def read_model_map(path: Path) -> ModelMap:
    """Read and check a models.toml."""
    try:
        data = path.read_bytes()
    except OSError as error:
        message = f"The model map {str(path)!r} cannot be read: {error.strerror}."
        raise InputError(message, code=_CODE, hint="Give the path of a models.toml.") from error
    document = parse_toml(data, str(path), code=_CODE)
    return parse_model_map(document, str(path), path.parent)._replace(file=path.absolute())


def parse_model_map(document: object, source: str, folder: Path) -> ModelMap:
    """Check a parsed model map, whose paths are relative to `folder`."""
    top = Table(document, source, code=_CODE)
    if unknown := [key for key in top if key != "roles"]:
        raise top.error(unknown[0], "is not a known key", "Start each role with [roles.NAME].")
    roles = top.table("roles")
    return ModelMap({name: _role(roles, name, folder.absolute()) for name in roles}, source)


def _role(roles: Table, name: str, folder: Path) -> Role:
    if not isinstance(roles.values[name], dict):
        raise roles.error(name, "is not a role", "Start each role with [roles.NAME].")
    table = roles.table(name)
    _refuse_secrets(table)
    provider = _provider(table)
    table.only(*_allowed_keys(provider), instead=_KEY_SUGGESTIONS)
    base_url = _base_url(table, provider)
    role = Role(
        name=name,
        provider=provider,
        folder=folder,
        model=_model(table, provider),
        base_url=base_url,
        key_variable=_key_variable(table, provider, base_url),
        prices=_prices(table),
        parameters=_parameters(table),
    )
    return _with_agent_settings(role, table) if role.is_agent else role


def _allowed_keys(provider: str) -> tuple[str, ...]:
    if provider in MODEL_PROVIDERS:
        return (*_COMMON_KEYS, "parameters", "prices")
    own = ("command",) if provider == "command" else ("command", "arguments", "prices")
    return (*_COMMON_KEYS, "home", *own, "pass_variables", "hosts")


def _refuse_secrets(table: Table) -> None:
    for key, value in table.values.items():
        if key.lower().replace("-", "_") in _SECRET_NAMES:
            raise table.error(key, "would put a key in the model map", _KEY_HINT)
        try:
            refuse_secret_in(json.dumps(value, default=str), key)
        except InputError:
            raise table.error(key, "seems to hold a key", _KEY_HINT) from None


def _provider(table: Table) -> str:
    provider = table.text("provider")
    if provider not in _PROVIDERS:
        known = f"Use one of: {', '.join(_PROVIDERS)}. Any OpenAI-compatible server is openai."
        hint = " ".join(filter(None, [did_you_mean(provider, _PROVIDERS), known]))
        raise table.error("provider", f"is {provider[:100]!r}, which is not a provider", hint)
    return provider


def _model(table: Table, provider: str) -> str | None:
    if provider == "command" and "model" not in table:
        return None
    model = table.text("model")
    if not model or model != model.strip() or model.startswith("-") or not model.isprintable():
        hint = "Write the name that the provider uses, with no space around it."
        raise table.error("model", "is not a model's name", hint)
    return model


def _base_url(table: Table, provider: str) -> str | None:
    if "base_url" not in table:
        return None
    url = table.text("base_url").strip().rstrip("/")
    try:
        parts = urlsplit(url)
        origin = normal_url(f"{parts.scheme}://{parts.netloc}")
    except (ValueError, InputError):
        origin = None
    if origin is None or not re.fullmatch(r"[\w.~%/:@+-]*", parts.path) or re.search("[?#]", url):
        hint = 'Write it like "http://localhost:8080/v1", with no password and no query.'
        raise table.error("base_url", "is not a plain http or https address", hint)
    # People paste the whole endpoint, or add /v1 where the client adds it too.
    path = re.sub("/(chat/completions|responses|messages)$", "", parts.path)
    return origin + (path.removesuffix("/v1") if provider in ("anthropic", "claude-code") else path)


def _key_variable(table: Table, provider: str, base_url: str | None) -> str | None:
    if "key_variable" in table:
        return _variable(table, "key_variable", table.text("key_variable"))
    if provider == "pi" and base_url is None:
        hint = "Name the variable that Pi reads for this model, such as ANTHROPIC_API_KEY."
        raise table.error("key_variable", "is missing", hint)
    # One provider's key must not go to another server merely because it is in the environment.
    return None if base_url else DEFAULT_KEY_VARIABLES.get(provider)


def _variable(table: Table, key: str, name: str) -> str:
    # The value is never quoted: it may be a key that was pasted by mistake.
    if not re.fullmatch("[A-Z_][A-Z0-9_]*", name):
        hint = "Write the name alone, in capitals and without $, such as MY_API_KEY."
        raise table.error(key, "must name a variable, not hold its value", hint)
    if name.startswith("REGISTRY_") or name in ("HOME", "TMPDIR", "PATH"):
        hint = "The registry's own variables, HOME, TMPDIR and PATH cannot be named here."
        raise table.error(key, f"cannot be {name}", hint)
    return name


def _prices(role: Table) -> Prices | None:
    if "prices" not in role:
        return None
    table = role.table("prices").only(*Prices._fields, instead={"prompt": "input"})
    input_price = table.number("input", low=0)
    return Prices(
        input=input_price,
        cached=table.number("cached", input_price, low=0),
        cache_write=table.number("cache_write", input_price, low=0),
        output=table.number("output", low=0),
    )


def _parameters(role: Table) -> dict[str, Any]:
    table = role.table("parameters")
    _refuse_secrets(table)
    for key, value in table.values.items():
        if key in _RESERVED_PARAMETERS:
            raise table.error(key, "is not for the model map to set", "Remove it.")
        if key in (*_COMMON_KEYS, "prices"):
            raise table.error(key, "belongs to the role", "Move it above the parameters' heading.")
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError):
            hint = "Put a date in quotes, and use only finite numbers."
            raise table.error(key, "cannot be sent as JSON", hint) from None
    return table.values


def _with_agent_settings(role: Role, table: Table) -> Role:
    passed = table.texts("pass_variables")
    role = role._replace(
        home=table.text("home", VANILLA),
        command=table.texts("command"),
        arguments=table.texts("arguments"),
        pass_variables=tuple(_variable(table, "pass_variables", name) for name in passed),
        hosts=read_hosts(table),
    )
    if role.provider == "command" and not role.command:
        raise table.error("command", "is missing", 'Add command = ["program", "argument"].')
    try:
        read_home(role)
    except InputError as error:
        problem = f"cannot be used: {error.message.removesuffix('.')}"
        raise table.error("home", problem, error.hint) from error
    return role
