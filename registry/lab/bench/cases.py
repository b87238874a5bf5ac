"""Benchmark cases, read from CSV, JSON Lines or coding tasks in AWB's YAML format."""

import os
import re
from collections.abc import Hashable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import yaml

from registry.core.parsing import Table
from registry.core.step import Host, read_hosts
from registry.errors import InputError
from registry.lab.bench.tables import Columns, Row, read_rows
from registry.lab.bench.text_files import Warn, read_text

CODE = "bad_cases"
SUFFIXES = (".yaml", ".yml")

_TASK_KEYS = (
    "id",
    "category",
    "repo",
    "issue",
    "verification",
    "constraints",
    "workspace_claude_md",
    "solution",
    "allowed_edit_paths",
    "hosts",
)
_IGNORED_KEYS = """title difficulty estimated_minutes languages tags capabilities
    provenance contamination_risk label oracle_review"""
_CONSTRAINT_KEYS = ("timeout_seconds", "max_iterations", "max_input_tokens", "max_output_tokens")
_COLUMNS = Columns(
    CODE,
    required=("id", "input"),
    optional=("expected", "category"),
    aliases={"case": "id", "case_id": "id", "expected_output": "expected"},
    nested=("input", "expected"),
)


class Criterion(NamedTuple):
    """A share of a task's credit, earned when the shell command `check` exits 0."""

    criterion: str
    points: float
    check: str


class Verification(NamedTuple):
    """Shell commands that judge a workspace after the arm has finished."""

    test_commands: tuple[str, ...] = ()
    lint_commands: tuple[str, ...] = ()
    security_commands: tuple[str, ...] = ()
    partial_credit: tuple[Criterion, ...] = ()


class Task(NamedTuple):
    """A coding task's workspace and limits. `instructions` go in the agent's project file.

    Without a `commit`, `url` is the path of a plain folder that the workspace starts as.
    In a sandbox, its commands and its agent may reach `hosts`.
    """

    url: str
    commit: str
    setup_commands: tuple[str, ...] = ()
    verification: Verification = Verification()
    instructions: str | None = None
    timeout_seconds: int | None = None
    hosts: tuple[Host, ...] = ()


class Rules(NamedTuple):
    """The rules against cheating in a coding task. `protected` is None where the task does not say.

    `hidden` is a folder, relative to the task's file, and `solution` a shell command.
    """

    protected: tuple[str, ...] | None = None
    hidden: str | None = None
    allowed_edit_paths: tuple[str, ...] = ()
    solution: str | None = None
    max_iterations: int | None = None
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None


class Case(NamedTuple):
    """An arm sees `input` alone. `folder` holds the file of a coding task."""

    id: str
    category: str
    input: Any
    expected: Any = None
    task: Task | None = None
    rules: Rules = Rules()
    folder: Path = Path()

    @property
    def hosts(self) -> tuple[Host, ...]:
        return self.task.hosts if self.task else ()


#: Its workspace is an empty folder.
NO_CASE = Case("", "", "")


def read_cases(path: Path, warn: Warn | None = None) -> tuple[Case, ...]:
    """Read CSV, JSON Lines, a task in YAML or a folder of those tasks.

    `warn` is called for unread columns and for Windows-1252, which is refused without it.
    """
    places: dict[str, str] = {}
    spellings: dict[str, str] = {}
    cases = []
    for place, case in _located_cases(path, warn):
        if case.id in places:
            message = f"{place}: the id {case.id!r} is already used at {places[case.id]}."
            raise InputError(message, code=CODE, hint="Give each case an id of its own.")
        places[case.id] = place
        category = spellings.setdefault(case.category.casefold(), case.category)
        cases.append(case._replace(category=category))
    if not cases:
        hint = "Name a CSV or JSON Lines file, or a folder of .yaml tasks."
        raise InputError(f"{path} holds no task.", code=CODE, hint=hint)
    return tuple(cases)


def task_files(folder: Path) -> list[Path]:
    """Return a folder's tasks at any depth. Names that begin with `_` or `.` are skipped."""
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not any(part.startswith(("_", ".")) for part in path.relative_to(folder).parts)
    )


def base_of(cases: Path) -> Path:
    """Return the folder that a task's `url` is relative to."""
    return cases if cases.is_dir() else cases.parent


def _located_cases(path: Path, warn: Warn | None) -> Iterator[tuple[str, Case]]:
    if path.is_dir() or path.suffix.lower() in SUFFIXES:
        for file in task_files(path) if path.is_dir() else [path]:
            yield str(file), _read_task(file, base_of(path), warn)
        return
    for row in read_rows(path, _COLUMNS, warn):
        labels = row.label("id"), row.label("category", "")
        yield row.place, Case(*labels, _value(row, "input"), _value(row, "expected"))


def _value(row: Row, column: str) -> Any:
    """Return a column's cell, or an object of the cells of its `column.NAME` columns."""
    prefix = f"{column}."
    parts = {
        name.removeprefix(prefix): cell
        for name, cell in row.cells.items()
        if name.startswith(prefix)
    }
    return parts or row.cells.get(column)


def _read_task(path: Path, base: Path, warn: Warn | None) -> Case:
    """Read one task. The arm's input is the issue's description."""
    table = Table(_parse_yaml(read_text(path, CODE, warn), path), str(path), code=CODE)
    table.only(*_TASK_KEYS, *_IGNORED_KEYS.split())
    repo = table.table("repo").only("url", "commit", "folder", "setup_commands")
    issue = table.table("issue").only("description", "files_to_examine", "allowed_edit_paths")
    limits = table.table("constraints").only(*_CONSTRAINT_KEYS)
    task = Task(
        *_start(repo, path.parent, base),
        repo.texts("setup_commands"),
        _verification(table),
        table.text("workspace_claude_md", None),
        _positive_integer(limits, "timeout_seconds") if "timeout_seconds" in limits else None,
        read_hosts(table),
    )
    labels = Row(str(path), table.values, CODE)
    case = Case(labels.label("id"), labels.label("category", ""), issue.text("description"))
    return case._replace(task=task, rules=_rules(table), folder=path.parent.absolute())


def _start(repo: Table, here: Path, base: Path) -> tuple[str, str]:
    """Return a task's `url` and `commit`."""
    if "folder" in repo:
        if "url" in repo or "commit" in repo:
            raise repo.error("folder", "takes the place of url and commit", "Keep one way.")
        if not os.path.isdir(folder := here / repo.text("folder")):  # noqa: PTH112 (it takes a NUL)
            raise repo.error("folder", "is not a folder", "Give one, relative to the task's file.")
        return os.path.relpath(folder, base), ""
    if not re.fullmatch("[0-9a-f]{7,64}", repo.text("commit")):
        hint = "A branch or a tag can move. Give what `git rev-parse HEAD` prints."
        raise repo.error("commit", "must be a commit's hash", hint)
    if not re.fullmatch(r"[^\s-].*", repo.text("url")):
        raise repo.error("url", "must be a repository's address or path")
    return repo.text("url"), repo.text("commit")


def _rules(task: Table) -> Rules:
    checks, limits = task.table("verification"), task.table("constraints")
    # AWB takes this key in either place, and reads a limit of 0 as none.
    scope = task if "allowed_edit_paths" in task else task.table("issue")
    given = [key for key in limits if key in Rules._fields and limits.values[key] != "0"]
    for table, key in ((checks, "hidden"), (task, "solution")):
        if key in table and (not table.text(key).strip() or "\0" in table.text(key)):
            raise table.error(key, "is empty, or holds a NUL character")
    return Rules(
        _workspace_paths(checks, "protected") if "protected" in checks else None,
        checks.text("hidden", None),
        _workspace_paths(scope, "allowed_edit_paths"),
        task.text("solution", None),
        **{key: _positive_integer(limits, key) for key in given},
    )


def _workspace_paths(table: Table, key: str) -> tuple[str, ...]:
    paths = [PurePosixPath(text.strip()) for text in table.texts(key)]
    for path, text in zip(paths, table.texts(key), strict=True):
        is_outside = path.is_absolute() or ".." in path.parts
        if is_outside or not text.strip() or "\\" in text or not text.strip().isprintable():
            hint = "Write a path from the top of the repository, with / between folders."
            raise table.error(key, f"cannot hold {text[:300]!r}", hint)
    return tuple(str(path) if path.parts else "**" for path in paths)


def _verification(task: Table) -> Verification:
    table = task.table("verification").only(*Verification._fields, "protected", "hidden")
    items = [item.only(*Criterion._fields) for item in table.tables("partial_credit")]
    verification = Verification(
        table.texts("test_commands"),
        table.texts("lint_commands"),
        table.texts("security_commands"),
        tuple(
            Criterion(i.text("criterion"), _positive_integer(i, "points"), i.text("check"))
            for i in items
        ),
    )
    if not verification.test_commands and not verification.partial_credit:
        hint = "Add test_commands or partial_credit."
        raise task.error("verification", "has nothing that could fail", hint)
    return verification


def _positive_integer(table: Table, key: str) -> int:
    if not re.fullmatch("[1-9][0-9]{0,8}", str(table.values.get(key))):
        raise table.error(key, "must be a whole number above 0")
    return int(table.values[key])


class _Loader(yaml.SafeLoader):
    """Keeps scalars as typed, so that the commit 0123456 and the command `true` stay text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.value in seen:
                problem = "a key is given twice, or is not text"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        values = super().construct_mapping(node, deep)
        return {str(key): value for key, value in values.items() if value is not None}


for _kind in ("bool", "int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


def _parse_yaml(text: str, path: Path) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(
            f"{path}, line {line}: this is not valid YAML: {error.problem}.",
            code=CODE,
            hint="Indent with spaces, quote a value that holds ': ', and keep one task to a file.",
        ) from error
    except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
        message = f"{path} is nested too deeply, or holds a character that YAML does not allow."
        raise InputError(message, code=CODE) from error
