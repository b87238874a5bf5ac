"""Finding where a script names other files: from the caller's folder, or from its own.

A step runs in the caller's folder, so a bare relative path leads to the caller's unapproved file.
Reviews scan lines for those. Paths from a script's own folder are built through variables, so
`sync` parses the script into statements, which `reach.py` works out.
"""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import islice

from registry.content.bundles.imports import imported
from registry.content.bundles.path_syntax import PathStatement, parse_statements
from registry.core.bundle import Bundle, File
from registry.core.scripts import interpreter_of

_MAX_SCANNED_BYTES, _MAX_LINES = 2**16, 1000
_SHELLS = frozenset({"sh", "bash", "zsh", "ksh", "dash"})

_PATH = r"(\w[\w./-]{0,255}+|\.[\w./-]{1,255}+)"
# Any word that is a whole relative path: sourced, run, given to a program or redirected.
_SHELL_WORD = re.compile(rf"(?:^|(?<=[\s;&|(<`]))[\"']?{_PATH}[\"']?(?=$|[\s;&|)`])")
_SHELL_PROSE = re.compile(r"(?:^|\s)#.*|\b(?:echo|printf|die|usage)\s[^;&|`(]*+|\bUsage:.*")
_QUOTED = re.compile(r"\"[^\"]*+\"|'[^']*+'")
# A string that a call opens, loads or runs.
_CALL = re.compile(
    r"\b(?:open|Path|run_path|load|loadtxt|read_\w{1,20}|CDLL|readFile(?:Sync)?|createReadStream"
    r"|fork|File\.read|system|popen|Popen|run|call|check_call|check_output"
    r"|(?:exec|execFile|spawn)(?:Sync)?)\((?=([^()]{0,300}+))"
)
_LITERAL = re.compile(r"(?:^|[\[,])\s*+[\"']([^\"']*+)[\"']")
_ENTERS_OWN_FOLDER = re.compile(
    r"^\s*+(?:cd|pushd)\s.{0,200}?(?:\$\{?0|BASH_SOURCE|\$\{?(?i:\w{0,40}(?:dir|root|here)))"
    r"|\bchdir\(.{0,200}?(?:__file__|__dirname|__dir__|import\.meta)"
)
_OTHER_LANGUAGE = re.compile(r"(?m)^[^#\n]*?\b(?:require_relative|FindBin|__(?:dir|DIR|FILE)__)\b")


def language_of(file: File) -> str | None:
    """Return `shell`, `python`, `node`, or `other` for any other script."""
    if (interpreter := interpreter_of(file)) is None:
        return None
    if interpreter.is_python:
        return "python"
    if interpreter.name in ("node", "nodejs", "bun") or interpreter.from_lock == "node":
        return "node"
    return "shell" if interpreter.name in _SHELLS else "other"


def statements_in(data: bytes, language: str) -> list[PathStatement]:
    """Return what a script does with paths and modules, in the order of its lines."""
    text = data.decode("utf-8-sig", "replace")
    if language == "other":
        starts = (match.start() for match in _OTHER_LANGUAGE.finditer(text))
        return [PathStatement("unknown", text.count("\n", 0, start) + 1) for start in starts]
    found = parse_statements(text.encode(), language)
    for start, _, name in imported(language, text) if language != "shell" else ():
        kind = "import" if language == "python" else "require"
        found.append(PathStatement(kind, text.count("\n", 0, start) + 1, name))
    return sorted(found, key=lambda each: each.line)


def bare_paths_in(file: File, lines: Iterable[str]) -> list[tuple[int, str]]:
    """List each line's number and path as typed, until the script enters its own folder."""
    interpreter = interpreter_of(file)
    return list(_bare_paths(interpreter.name in _SHELLS, lines)) if interpreter else []


def _bare_paths(is_shell: bool, lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    paths_in = _shell_paths if is_shell else _called_paths
    for number, line in enumerate(lines, 1):
        if line.lstrip().startswith(("#", "//")):
            continue
        if _ENTERS_OWN_FOLDER.search(line):
            return
        yield from ((number, path) for path in dict.fromkeys(paths_in(line)))


# A library is in many of the bundles that one sync publishes.
@lru_cache(maxsize=64)
def _bare_paths_at_start(is_shell: bool, start: bytes) -> tuple[tuple[int, str], ...]:
    lines = start.decode(errors="replace").split("\n")[:_MAX_LINES]
    return tuple(islice(_bare_paths(is_shell, lines), _MAX_LINES))


def relative_path_warning(bundle: Bundle, file: File) -> str | None:
    """Return one warning for the publisher of a script that has such paths."""
    if (interpreter := interpreter_of(file)) is None:
        return None
    paths = _bare_paths_at_start(interpreter.name in _SHELLS, file.data[:_MAX_SCANNED_BYTES])
    found = next((each for each in paths if is_other_file(bundle, file, each[1])), None)
    if found is None:
        return None
    return (
        f"{file.path}: line {found[0]} uses the caller's {found[1]}, not the bundle's, because a "
        "step runs in the caller's folder. Start the path from the script's own folder."
    )


def _shell_paths(line: str) -> Iterator[str]:
    if "." not in line and "/" not in line and "source" not in line:
        return
    if _QUOTED.fullmatch(line.strip()):
        return  # An item of a list, which is usually joined to a folder later.
    code = _SHELL_PROSE.sub(" ", _QUOTED.sub(_without_sentences, line))
    for word in _SHELL_WORD.findall(code):
        # A bare word such as `build` is a command or an argument, unless it is sourced.
        if "." in word or "/" in word or re.match(rf"\s*+(?:\.|source)\s++{word}\b", code):
            yield word


def _without_sentences(quoted: re.Match[str]) -> str:
    return "''" if " " in quoted[0] and "$(" not in quoted[0] else quoted[0]


def _called_paths(line: str) -> Iterator[str]:
    for arguments in _CALL.findall(line):
        for literal in _LITERAL.findall(arguments):
            yield from _shell_paths(literal)


def is_other_file(bundle: Bundle, script: File, path: str) -> bool:
    spellings = (path, posixpath.join(posixpath.dirname(script.path), path))
    paths = {posixpath.normpath(each) for each in spellings} - {script.path}
    return any(bundle.get(each) for each in paths)
