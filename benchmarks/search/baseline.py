"""The baseline: SQLite's `bm25()` with its defaults, for any of a task's words."""

import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing

from registry.content.bundles.metadata import read_metadata
from registry.content.bundles.script_help import read_help
from registry.content.text.encoding import decode
from registry.core.bundle import Bundle
from registry.core.scripts import scripts_in


def bm25_rankings(
    bundles: Mapping[str, Bundle], queries: list[str], *, with_scripts: bool
) -> list[list[str]]:
    """Index names, descriptions and docs, and if asked each script's path and docstring."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute(
            "CREATE VIRTUAL TABLE texts USING fts5(name, about, docs, scripts, tokenize = porter)"
        )
        for name, bundle in bundles.items():
            about, scripts = read_metadata(bundle), _scripts(bundle) if with_scripts else ""
            row = name, about.description, about.docs, scripts
            db.execute("INSERT INTO texts VALUES (?, ?, ?, ?)", row)
        best = "SELECT name FROM texts WHERE texts MATCH ? ORDER BY bm25(texts) LIMIT 10"
        return [[name for (name,) in db.execute(best, [_any_word(each)])] for each in queries]


def _scripts(bundle: Bundle) -> str:
    paths = set(scripts_in(bundle))
    files = (file for file in bundle if file.path in paths)
    return " ".join(
        f"{file.path} {read_help(file.path, decode(file.data).text).description}" for file in files
    )


def _any_word(query: str) -> str:
    return " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query) or [""])
