"""A thread pool for one kind of database work, so that other kinds cannot starve it."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from registry.server.db.engine import unavailable

Result = TypeVar("Result")


class TimedExecutor:
    """Runs calls with a timeout. A call that times out occupies its thread until it returns."""

    def __init__(self, threads: int, timeout: float) -> None:
        self._threads = ThreadPoolExecutor(threads)
        self._timeout = timeout

    async def run(self, work: Callable[..., Result], *args: object) -> Result:
        try:
            async with asyncio.timeout(self._timeout):
                return await asyncio.get_running_loop().run_in_executor(self._threads, work, *args)
        except TimeoutError:
            raise unavailable(f"no answer in {self._timeout:g} seconds") from None

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
