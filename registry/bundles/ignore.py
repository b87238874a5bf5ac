"""Which paths are left out of a bundle, and which no bundle may hold."""

import re
import time
import unicodedata
from typing import NamedTuple

from registry.errors import InputError, TooLargeError
from registry.text.config import decode_text
from registry.trust.bundle import Bundle

IGNORE_FILE = ".registryignore"
MAX_IGNORE_BYTES = 32 * 2**10
MAX_MATCHING_SECONDS = 10.0

_LEFT_OUT = {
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
# A `*` and the fixed text after it, where another `*` follows, as pathspec writes them.
_INNER_STAR = re.compile(r"\[\^/\]\*((?:\\.|\[\^?+\]?+[^\]]*\]|[^\\\[(])*?)(?=\[\^/\]\*)")


class _Rule(NamedTuple):
    regex: re.Pattern[str]
    leaves_out: bool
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
        """Say why a path is left out, if it is. Ask about its folders first, as git does."""
        name = path.rpartition("/")[2]
        return _forbidden(name) or _LEFT_OUT.get(name) or self._ignored(path, is_folder)

    def _ignored(self, path: str, is_folder: bool) -> str | None:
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
        return f"{IGNORE_FILE} line {last.line}" if last and last.leaves_out else None


def refuse_forbidden_paths(bundle: Bundle) -> None:
    """Refuse a bundle with a `.git`, `__pycache__` or `*.pyc` path: these run unreviewed code."""
    for file in bundle:
        for name in file.path.split("/"):
            if why := _forbidden(name):
                raise InputError(
                    f"A bundle may not hold {file.path!r} ({why}).",
                    code="forbidden_path",
                    hint="Leave out .git, __pycache__ and *.pyc.",
                    path=file.path,
                )


def _forbidden(name: str) -> str | None:
    # Any letter case counts, because `.GIT` is `.git` on a Mac.
    folded = name.casefold()
    if folded == ".git":
        return "version control"
    return "Python bytecode" if folded == "__pycache__" or folded.endswith(".pyc") else None


def _read_rule(line: str, number: int) -> _Rule | None:
    glob = line if line.endswith("\\ ") else line.rstrip(" ")
    if glob.strip() in ("", "/") or glob.startswith("#"):
        return None
    folders_only, glob = glob.endswith("/"), glob.removesuffix("/")
    if glob.split("/").count("**") > 3:
        raise _bad_rule(line, number, "has more than three '**'")
    try:
        # pathspec takes `a/**` to match the folder `a` too, and git does not.
        translated = _translate(glob + "/*" if glob.endswith("/**") else glob)
    except (ValueError, re.error) as error:
        raise _bad_rule(line, number, "is not a valid pattern") from error
    return translated and _Rule(*translated, folders_only, number)


def _translate(glob: str) -> tuple[re.Pattern[str], bool] | None:
    from pathspec import GitIgnoreSpec

    for pattern in GitIgnoreSpec.from_lines([glob]).patterns:
        if pattern.regex is not None:
            # A rule matches the path itself and not what lies below, since folders are asked first.
            exact = str(pattern.regex.pattern).replace("(?P<ps_d>/)", "(?!)")
            # Atomic groups keep `*a*a*a*a*b` from backtracking for hours.
            return re.compile(_INNER_STAR.sub(r"(?>[^/]*?\1)", exact)), bool(pattern.include)
    return None


def _bad_rule(line: str, number: int, problem: str) -> InputError:
    return InputError(
        f"{IGNORE_FILE} line {number}: {line[:100]!r} {problem}.",
        code="bad_ignore_file",
        hint="Patterns are written as in .gitignore, with '/' between folders.",
    )
