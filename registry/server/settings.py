"""The server's settings, from REGISTRY_* variables."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, ValidationInfo, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from registry.content.text.urls import DEFAULT_URL, normal_url
from registry.core.names import parse_prefix
from registry.core.times import DAY, parse_duration
from registry.errors import InputError
from registry.home import find_home


def _local_database() -> str:
    return f"sqlite:///{find_home().data / 'registry.db'}"


class ServerSettings(BaseSettings):
    """Server settings. Passkeys are bound to `public_url`, the address that browsers use."""

    model_config = SettingsConfigDict(env_prefix="REGISTRY_", env_ignore_empty=True, frozen=True)

    database_url: str = Field(default_factory=_local_database, repr=False)
    public_url: str = DEFAULT_URL
    health_max_age: int = Field(default=DAY, gt=0, le=365 * DAY)
    receipt_retention: int | None = None
    public_prefixes: Annotated[tuple[str, ...], NoDecode] = ()
    search_model: str | None = None
    webhook_url: str | None = Field(default=None, repr=False)
    webhook_secret: str | None = Field(default=None, repr=False, validate_default=True)

    @field_validator("public_url")
    @classmethod
    def _as_origin(cls, value: str) -> str:
        return normal_url(value)

    @field_validator("receipt_retention", mode="before")
    @classmethod
    def _as_seconds(cls, value: str | None) -> int | None:
        if value is None:
            return None
        try:
            seconds = parse_duration(str(value))
        except InputError:
            seconds = 0
        # This also refuses `6m` that was meant as six months.
        if seconds < DAY:
            raise ValueError("it must be a span of at least a day, such as 90d or 1y")
        return seconds

    @field_validator("public_prefixes", mode="before")
    @classmethod
    def _as_prefixes(cls, value: str | tuple[str, ...]) -> tuple[str, ...]:
        """A stray comma must not give the empty prefix, which covers every name."""
        typed = [each.strip() for each in (value.split(",") if isinstance(value, str) else value)]
        try:
            return tuple(parse_prefix(each) for each in typed if each)
        except InputError as error:
            raise ValueError(error.message.removesuffix(".")) from None

    @field_validator("webhook_url")
    @classmethod
    def _as_web_address(cls, value: str | None) -> str | None:
        parts = urlsplit(value or "")
        if value and not (parts.scheme in ("http", "https") and parts.hostname):
            raise ValueError("it must start with https:// or http:// and a host")
        return value

    @field_validator("webhook_secret")
    @classmethod
    def _with_webhook(cls, value: str | None, info: ValidationInfo) -> str | None:
        if info.data.get("webhook_url") and not value:
            raise ValueError("it is needed with REGISTRY_WEBHOOK_URL, to sign each message")
        return value


def read_settings() -> ServerSettings:
    """Read the settings from the environment. An error names the variable at fault."""
    try:
        return ServerSettings()
    except ValidationError as error:
        problems = (
            f"REGISTRY_{str(each['loc'][0]).upper()}: {each['msg'].removeprefix('Value error, ')}."
            for each in error.errors()
        )
        raise InputError(" ".join(problems), code="bad_setting") from None
