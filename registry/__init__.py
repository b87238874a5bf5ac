"""Script Registry: run only the bytes that a named person approved."""

__all__ = [
    "Approval",
    "AsyncClient",
    "Client",
    "ConflictError",
    "CorruptError",
    "Details",
    "Entry",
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
TYPE_CHECKING = False
if TYPE_CHECKING:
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
    from registry.sdk.async_client import AsyncClient
    from registry.sdk.client import Client
    from registry.sdk.results import (
        Approval,
        Details,
        Entry,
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

        errors = import_module("registry.errors")
        if hasattr(errors, name):
            return getattr(errors, name)
        module = {"Client": "client", "AsyncClient": "async_client"}.get(name, "results")
        return getattr(import_module(f"registry.sdk.{module}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
