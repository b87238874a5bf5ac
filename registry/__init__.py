"""Script Registry: run only the bytes that a named person approved."""

from typing import TYPE_CHECKING

from registry.errors import (
    ConflictError,
    CorruptError,
    ForbiddenError,
    InputError,
    NotFoundError,
    RateLimitError,
    RegistryError,
    TooLargeError,
    TrustError,
    UnauthorizedError,
    UnreachableError,
)

__all__ = [
    "Approval",
    "AsyncClient",
    "Client",
    "ConflictError",
    "CorruptError",
    "Details",
    "ForbiddenError",
    "InputError",
    "Match",
    "NotFoundError",
    "Published",
    "RateLimitError",
    "RefusedError",
    "RegistryError",
    "RunResult",
    "TooLargeError",
    "TrustError",
    "UnauthorizedError",
    "UnreachableError",
    "Verdict",
]

# Every command imports this package, so the API is loaded only when one of its names is asked for.
if TYPE_CHECKING:
    from registry.sdk.async_client import AsyncClient
    from registry.sdk.client import Client
    from registry.sdk.results import (
        Approval,
        Details,
        Match,
        Published,
        RefusedError,
        RunResult,
        Verdict,
    )
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        module = {"Client": "client", "AsyncClient": "async_client"}.get(name, "results")
        return getattr(import_module(f"registry.sdk.{module}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
