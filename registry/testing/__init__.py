"""A throw-away registry for users' tests. The modules behind it also serve the demo."""

from typing import TYPE_CHECKING

__all__ = ["ThrowawayRegistry"]

# pytest imports this package for its plugin in every project, so the server is loaded on demand.
if TYPE_CHECKING:
    from registry.testing.registry import ThrowawayRegistry
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from registry.testing.registry import ThrowawayRegistry

        return ThrowawayRegistry
