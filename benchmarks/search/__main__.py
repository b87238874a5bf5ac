"""Publish collections of skills, search for each task, and print a Markdown table.

It exits with 1 if search puts fewer right skills first, or in the first three, than a baseline.
"""

import argparse
import re
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.search.baseline import bm25_rankings
from registry.client.session import Session
from registry.client.settings import load_settings
from registry.core.bundle import Bundle
from registry.errors import InputError, RegistryError
from registry.home import Home
from registry.lab.bench.tables import Columns, read_rows
from registry.sdk.catalogue import search
from registry.sdk.publishing.bundle_tree import BundleTree
from registry.sdk.publishing.publish import publish
from registry.sdk.publishing.sync import name_for
from registry.server.auth.tokens import OPERATOR, create_token
from registry.server.context import Context
from registry.server.db.migrations import migrate
from registry.server.settings import ServerSettings
from tests.support.commands import server_process
from tests.support.databases import KINDS, Postgres

TASKS = Path(__file__).with_name("tasks.jsonl")
_ALIASES = {"query": "task", "skill": "skills", "expected": "skills", "split": "half"}
_COLUMNS = Columns("bad_input", ("task", "skills"), ("half",), _ALIASES)
_MODEL_SECONDS = 900


class Task(NamedTuple):
    """Any of `skills` is right. Each is the last part of a name, or several of its last parts."""

    text: str
    skills: list[str]
    half: str

    def is_met_by(self, name: str) -> bool:
        return any(f"/{name}".endswith(f"/{skill}") for skill in self.skills)


def read_tasks(path: Path) -> list[Task]:
    """Read JSON Lines or CSV. In a cell, spaces, commas or semicolons separate the skills."""
    tasks = []
    for row in read_rows(path, _COLUMNS, lambda text: print(text, file=sys.stderr)):
        skills = row.cells["skills"]
        listed = " ".join(map(str, skills)) if isinstance(skills, list) else str(skills)
        names = re.findall(r"[^\s,;]+", listed.lower())
        tasks.append(Task(str(row.cells["task"]), names, row.label("half", "all").lower()))
    return tasks


def publish_all(session: Session, folder: Path) -> dict[str, Bundle]:
    """Publish each bundle below the folder, and return those that the server took."""
    tree, published = BundleTree(folder), {}
    for location in tree.locations:
        try:
            name, bundle = name_for(location.path.parts), tree.read(location)[0]
            publish(session, name, bundle)
            published[name] = bundle
        except RegistryError as error:
            print(f"Left out {location.path}: {error.code}", file=sys.stderr)
    return published


def answerable(tasks: list[Task], names: Collection[str]) -> list[Task]:
    kept = [task for task in tasks if any(map(task.is_met_by, names))]
    if not kept:
        raise InputError("No task names a skill of these collections.")
    for task in tasks:
        if task not in kept:
            print(f"Left out {task.text!r}: none of its skills is there", file=sys.stderr)
    return kept


@contextmanager
def served(database_url: str, folder: Path, model: str = "") -> Iterator[Session]:
    with closing(Context(ServerSettings(database_url=database_url))) as context:
        migrate(context.database)
        token = create_token(context, OPERATOR, "benchmark", ["admin"])[1]
    env = {"REGISTRY_HOME": str(folder / "server"), "REGISTRY_DATABASE_URL": database_url}
    with server_process(folder, env=env | {"REGISTRY_SEARCH_MODEL": model}) as server:
        home = Home.at(folder / "client")
        with Session(
            load_settings({"REGISTRY_URL": server.url}, token=token, home=home)
        ) as session:
            yield session


def our_rankings(session: Session, queries: list[str]) -> list[list[str]]:
    deadline = time.monotonic() + _MODEL_SECONDS
    while notice := search(session, "ready", limit=1).notice:
        if "load." in notice or "lacks" in notice or time.monotonic() > deadline:
            raise InputError(notice)
        time.sleep(0.2)
    return [[hit.name for hit in search(session, each, limit=10).matches] for each in queries]


def score(tasks: list[Task], rankings: list[list[str]], half: str) -> tuple[int, int]:
    """Count the tasks with a right skill first, and in the first three."""
    own = [(task, names) for task, names in zip(tasks, rankings, strict=True) if task.half == half]
    first, three = (sum(any(map(t.is_met_by, names[:n])) for t, names in own) for n in (1, 3))
    return first, three


def report(
    tasks: list[Task], baselines: Mapping[str, list[list[str]]], ours: Mapping[str, list[list[str]]]
) -> bool:
    """Print the table, and say whether each of our rankings is as good as each baseline."""
    print("| Tasks | Ranking | First | In the first three |\n|---|---|---|---|")
    is_met = True
    for half in dict.fromkeys(task.half for task in tasks):
        count = sum(task.half == half for task in tasks)
        scores = {name: score(tasks, each, half) for name, each in {**baselines, **ours}.items()}
        for name, (first, three) in scores.items():
            print(f"| {count} {half} | {name} | {first} | {three} |")
        is_met &= all(
            scores[own][n] >= scores[peer][n] for own in ours for peer in baselines for n in (0, 1)
        )
    return is_met


def measure(collections: Path, tasks: list[Task], database: str, model: str | None) -> bool:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="search-")))
        url = f"sqlite:///{folder / 'registry.db'}"
        if database == "postgresql":
            url = stack.enter_context(Postgres()).create_database()
        with served(url, folder) as session:
            bundles = publish_all(session, collections)
            tasks = answerable(tasks, bundles)
            queries = [task.text for task in tasks]
            ours = {f"Words, {database}": our_rankings(session, queries)}
        if model:
            with served(url, folder, model) as session:
                ours[f"Words and meaning, {database}"] = our_rankings(session, queries)
    baselines = {
        "BM25 of docs": bm25_rankings(bundles, queries, with_scripts=False),
        "BM25 of docs and scripts": bm25_rankings(bundles, queries, with_scripts=True),
    }
    print(f"{len(bundles)} skills.\n")
    return report(tasks, baselines, ours)


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.search", description=__doc__)
    parser.add_argument("collections", type=Path, help="a folder that holds the collections")
    parser.add_argument("tasks", type=Path, nargs="?", default=TASKS, help="JSON Lines or CSV")
    parser.add_argument("--database", choices=KINDS, default="sqlite")
    parser.add_argument("--model", help="also match by meaning, with this model or folder")
    args = parser.parse_args(argv)
    try:
        return int(not measure(args.collections, read_tasks(args.tasks), args.database, args.model))
    except RegistryError as error:
        print(error.message, file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
