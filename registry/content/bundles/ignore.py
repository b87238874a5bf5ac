"""Ignore rules: the paths left out of a bundle, and the paths that no bundle may hold."""

import re
import time
import unicodedata
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from registry.core.bundle import Bundle
from registry.core.parsing import decode_text
from registry.errors import InputError, TooLargeError

IGNORE_FILE = ".registryignore"
MAX_IGNORE_BYTES = 32 * 2**10
MAX_MATCHING_SECONDS = 10.0

_BUILT_IN = {
    ".hg": "version control",
    ".svn": "version control",
    ".venv": "installed packages",
    "node_modules": "installed packages",
    ".DS_Store": "desktop metadata",
    "Thumbs.db": "desktop metadata",
    ".pytest_cache": "a tool's cache",
    ".mypy_cache": "a tool's cache",
    ".ruff_cache": "a tool's cache",
}
_GLOB_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+[^\]]*\]|.")
# Placeholders that pathspec copies into its regex as plain text. No ignore file can hold a NUL.
_OPEN, _CLOSE, _END = "\0A", "\0B", "\0C"


class _IgnoreRule(NamedTuple):
    regex: re.Pattern[str]
    excludes: bool
    folders_only: bool
    line: int


class IgnoreRules:
    """The built-in rules, and those of one `.registryignore`."""

    def __init__(self, ignore_file: bytes = b"") -> None:
        text = decode_text(ignore_file, IGNORE_FILE, code="bad_ignore_file")
        lines = enumerate(unicodedata.normalize("NFC", text).split("\n"), 1)
        self._rules = [rule for number, line in lines if (rule := _read_rule(line, number))]
        self._seconds = 0.0

    def reason(self, path: str, *, is_folder: bool) -> str | None:
        """Return why a path is left out, or None. The caller checks its parents first, like git."""
        name = path.rpartition("/")[2]
        built_in = _forbidden_reason(name) or _BUILT_IN.get(name)
        if built_in:
            return built_in
        last = self._last_match(path, is_folder)
        return f"{IGNORE_FILE} line {last.line}" if last and last.excludes else None

    def excludes(self, path: str, *, is_folder: bool) -> bool | None:
        """Return whether the last line that matches excludes a path, or None if none matches."""
        last = self._last_match(path, is_folder)
        return last.excludes if last else None

    def _last_match(self, path: str, is_folder: bool) -> _IgnoreRule | None:
        if not self._rules:
            return None
        started = time.thread_time()
        rules = (rule for rule in reversed(self._rules) if is_folder or not rule.folders_only)
        last = next((rule for rule in rules if rule.regex.search(path)), None)
        self._seconds += time.thread_time() - started
        if self._seconds > MAX_MATCHING_SECONDS:
            raise TooLargeError(
                f"Matching the patterns of {IGNORE_FILE} takes too long.",
                hint="Use fewer patterns, and name whole folders where you can.",
            )
        return last


def kept_by(ignore_file: bytes) -> Callable[[str], bool]:
    """Return a function that says whether a `!` line names a file itself, not just its folder."""
    rules = IgnoreRules(ignore_file)
    return lambda path: rules.excludes(path, is_folder=False) is False


def refuse_forbidden_paths(bundle: Bundle) -> None:
    """Refuse a bundle with a `.git`, `__pycache__` or `*.pyc` path: these run unreviewed code."""
    for file in bundle:
        for name in file.path.split("/"):
            if reason := _forbidden_reason(name):
                raise InputError(
                    f"A bundle may not hold {file.path!r} ({reason}).",
                    code="forbidden_path",
                    hint="Leave out .git, __pycache__ and *.pyc.",
                    path=file.path,
                )


def _forbidden_reason(name: str) -> str | None:
    # Any letter case counts, because `.GIT` is `.git` on a Mac.
    folded = name.casefold()
    if folded == ".git":
        return "version control"
    return "Python bytecode" if folded == "__pycache__" or folded.endswith(".pyc") else None


def _read_rule(line: str, number: int) -> _IgnoreRule | None:
    glob = line if line.endswith("\\ ") else line.rstrip(" ")
    if glob.strip() in ("", "/") or glob.startswith("#"):
        return None
    folders_only, glob = glob.endswith("/"), glob.removesuffix("/")
    if glob.split("/").count("**") > 3:
        raise _bad_rule(line, number, "has more than three '**'")
    try:
        if _translate(glob) is None:
            return None
        regex = _bounded_regex(glob.removeprefix("!"))
    except (ValueError, re.error) as error:
        raise _bad_rule(line, number, "is not a valid pattern") from error
    return _IgnoreRule(regex, not glob.startswith("!"), folders_only, number)


def _translate(glob: str) -> str | None:
    """Return pathspec's regex for a pattern, or None if git would discard the pattern."""
    from pathspec import GitIgnoreSpec

    [pattern] = GitIgnoreSpec.from_lines([glob]).patterns
    return str(pattern.regex.pattern) if pattern.regex else None


def _bounded_regex(glob: str) -> re.Pattern[str]:
    """Compile a glob to match a path itself, and not the paths below it, in bounded time."""
    glob = glob if glob.endswith("\\ ") else glob.rstrip()
    # `a/**` matches at any depth, and `_END` would turn its last part into a plain name.
    parts = ((glob + "/*" if glob.endswith("/**") else glob) + _END).split("/")
    # After the `!`, a leading `#` or `!` is plain text.
    regex = _translate("!" + "/".join(map(_mark_inner_stars, parts))) or "(?!)"
    # Atomic groups keep `*a*a*a*a*b` from backtracking for hours.
    return re.compile(regex.replace(_OPEN, "(?>[^/]*?").replace(_CLOSE, ")").replace(_END, "$"))


def _mark_inner_stars(part: str) -> str:
    """Put placeholders around the text between each two stars of one part of a glob."""
    tokens = _GLOB_TOKEN.findall(part)
    stars = [index for index, token in enumerate(tokens) if token == "*" and part != "**"]
    for star, next_star in pairwise(stars):
        tokens[star] = tokens[star].replace("*", _OPEN)
        tokens[next_star] = _CLOSE + "*"
    return "".join(tokens)


def _bad_rule(line: str, number: int, problem: str) -> InputError:
    return InputError(
        f"{IGNORE_FILE} line {number}: {line[:100]!r} {problem}.",
        code="bad_ignore_file",
        hint="Patterns are written as in .gitignore, with '/' between folders.",
    )
