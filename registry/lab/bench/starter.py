"""Starting a benchmark of reuse: the shipped suite, or one task for a user's own steps."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from string import Template
from typing import NamedTuple

import tomlkit

from registry.client.session import Session
from registry.client.user_files import replace_seen
from registry.errors import ConflictError, InputError
from registry.lab.models.config import DEFAULT_KEY_VARIABLES
from registry.runner.sandbox import sandbox_problem
from registry.sdk.publishing.publish import publish, read_path

SUITE = Path(__file__).with_name("suite")

_PREFIX = "suite"
_CAP_DOLLARS = 15
_EXAMPLE = "last-page"
_SKIPPED = shutil.ignore_patterns("__pycache__")
_BENCH = Template("""\
name = "$name"
cases = "tasks"
models = "models.toml"
varies = ["steps"]
repeats = 1

[budgets]
cost = $cap  # US dollars, for the whole cohort
seconds = 600

[arms.alone]
agent = "coder"

[arms.reuse]
agent = "coder"
steps = [
$steps]
""")


class Agent(NamedTuple):
    """`prices` are of a million tokens of input, and of output."""

    provider: str
    model: str | None
    prices: tuple[float, float] | None


class StarterSummary(NamedTuple):
    tasks: int
    steps: list[str]
    cap: float
    key_variable: str
    warnings: list[str]


def write_benchmark(folder: Path, agent: Agent, own_steps: Sequence[str]) -> StarterSummary:
    """Fill a new folder. With `own_steps` it gets one task, and otherwise the whole suite."""
    role = _role(agent)
    if os.path.lexists(folder) and not (folder.is_dir() and not any(folder.iterdir())):
        raise ConflictError(f"{folder} exists already.", code="exists", hint="Give a new folder.")
    steps = list(own_steps) or list(_suite_steps(SUITE))
    problem = sandbox_problem(os.environ)
    bench = _BENCH.substitute(
        name="own-steps" if own_steps else _PREFIX,
        cap=_CAP_DOLLARS,
        steps="".join(f'    "{step}",\n' for step in steps),
    )
    part = Path("tasks", _EXAMPLE) if own_steps else Path()
    try:
        shutil.copytree(
            SUITE / part,
            folder / part,
            ignore=_SKIPPED,
            copy_function=lambda source, target: _create(Path(target), Path(source).read_bytes()),
            dirs_exist_ok=True,
        )
        _create(folder / "bench.toml", bench.encode())
        _create(folder / "models.toml", role.encode())
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror or error}.") from error
    warnings = [f"trials need a sandbox, but {problem}."] if problem else []
    tasks = len([*(folder / "tasks").iterdir()])
    return StarterSummary(
        tasks, steps, _CAP_DOLLARS, DEFAULT_KEY_VARIABLES[agent.provider], warnings
    )


def publish_steps(session: Session, folder: Path) -> None:
    """Submit the steps of a copy of the suite for review."""
    for name, source in _suite_steps(folder).items():
        local = read_path(source)
        publish(session, name, local.bundle, place=local.place)


def _create(path: Path, data: bytes) -> None:
    replace_seen(path, data, seen=None)


def _suite_steps(suite: Path) -> dict[str, Path]:
    return {f"{_PREFIX}/{each.name}": each for each in sorted((suite / "steps").iterdir())}


def _role(agent: Agent) -> str:
    # Claude Code alone has a lasting name for its current model, and reports what it costs.
    is_claude = agent.provider == "claude-code"
    model = agent.model or ("sonnet" if is_claude else None)
    if not model or not (agent.prices or is_claude):
        raise InputError(
            f"{agent.provider} needs --model and --prices.",
            code="bad_usage",
            hint="It reports no cost, so the spending cap needs the model's list prices, in "
            "dollars for a million tokens. For example: --model NAME --prices 1.25,10",
        )
    role: dict[str, object] = {"provider": agent.provider, "model": model}
    if agent.prices:
        role["prices"] = dict(zip(("input", "output"), agent.prices, strict=True))
    return tomlkit.dumps({"roles": {"coder": role}})
