"""Threads set aside for one kind of database work, so that no other kind can hold it up."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from registry.server.db.engine import unavailable

Result = TypeVar("Result")


class TimedExecutor:
    """Gives up on a database that hangs. The thread stays taken until the database lets go."""

    def __init__(self, threads: int, patience: float) -> None:
        self._threads = ThreadPoolExecutor(threads)
        self._patience = patience

    async def run(self, work: Callable[..., Result], *args: object) -> Result:
        try:
            async with asyncio.timeout(self._patience):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)
        except TimeoutError:
            raise unavailable(f"no answer in {self._patience:g} seconds") from None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
