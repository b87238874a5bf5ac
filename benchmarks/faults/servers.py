"""Real `registry serve` processes, forked from one that has already imported the server."""

import multiprocessing
import os
import re
import sys
import time
from pathlib import Path
from typing import Self

from benchmarks.faults.command import Site
from registry.cli.main import main

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["registry.server.app", "psycopg", "sqlalchemy.dialects.postgresql"])


class Command:
    """A `registry` command in a process of its own, on the site's database."""

    def __init__(self, site: Site, *words: str) -> None:
        self._output = site.folder / f"output-{os.urandom(4).hex()}.log"
        self._output.touch()
        self.process = _FORKS.Process(target=_run, args=(environment(site), self._output, words))
        self.process.start()

    @property
    def output(self) -> str:
        return self._output.read_text()


class Server(Command):
    def __init__(self, site: Site) -> None:
        super().__init__(site, "serve", "--port", "0")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    @property
    def url(self) -> str:
        """Wait until the server has set up its database, and return its address."""
        while not (found := re.search(r"(?s)port (\d+).*(No browser|Sign in)", self.output)):
            if not self.process.is_alive():
                raise RuntimeError(f"The server stopped:\n{self.output}")
            time.sleep(0.01)
        return f"http://127.0.0.1:{found[1]}"

    def kill(self) -> None:
        self.process.kill()
        self.process.join()


def environment(site: Site) -> dict[str, str]:
    return {"REGISTRY_HOME": str(site.folder / "home"), "REGISTRY_DATABASE_URL": site.database_url}


def fsck_complaint(site: Site) -> str:
    """Return what `registry fsck` prints, unless it finds the database clean."""
    command = Command(site, "fsck")
    command.process.join()
    return "" if command.process.exitcode == 0 else f"fsck: {command.output}"


def _run(env: dict[str, str], output: Path, words: tuple[str, ...]) -> None:
    for name in [name for name in os.environ if name.startswith("REGISTRY_")]:
        del os.environ[name]
    os.environ.update(env)
    with output.open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.exit(main(list(words)))
