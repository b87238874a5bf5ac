"""The pytest plugin. pytest loads it wherever the package is installed, so it stays light."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from registry.testing.registry import ThrowawayRegistry


@pytest.fixture
def script_registry(monkeypatch: pytest.MonkeyPatch) -> Iterator["ThrowawayRegistry"]:
    """An empty registry for one test. `Client()` and the `registry` command are pointed at it."""
    from registry.testing.registry import ThrowawayRegistry

    with ThrowawayRegistry() as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("REGISTRY_HOME", str(running.home))
        yield running
