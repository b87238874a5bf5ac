"""The folders that trials run in, and the state that all of a run's trials share.

A task's workspace is prepared once from its repository, cached, and copied for each attempt.
"""

import json
import os
import shutil
import site
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from registry.client.files import locked, write_atomically, write_bundle
from registry.client.git import scratch_environment
from registry.client.session import Session
from registry.content.schemas.trial import json_digest
from registry.core.step import Host
from registry.errors import RegistryError
from registry.lab.bench.cases import Case, Task, base_of
from registry.lab.bench.config import find_bench
from registry.lab.bench.results.records import list_sentence
from registry.lab.bench.snapshot import PACKAGE, Snapshot, read_start, take_snapshot
from registry.lab.bench.starter import SUITE
from registry.lab.bench.task_checks import TaskChecks
from registry.lab.models.agents.agent_runs import (
    CERTIFICATE_VARIABLES,
    minimal_environment,
    refusals,
)
from registry.runner.cleanup import remove_folder
from registry.runner.execute import run_command
from registry.runner.permissions import View
from registry.runner.process import Captured, Outcome
from registry.runner.sandbox import sandbox_problem
from registry.runner.variables import step_environment

_GIT_ENV = {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
_PLAIN_COMMIT = (
    *("-c", "user.name=Benchmark", "-c", "user.email=benchmark@localhost"),
    *("-c", "commit.gpgSign=false", "-c", "core.hooksPath=/dev/null"),
)
_MAX_REWRITE_BYTES = 4 * 2**20
_PYTHON = ("bin", "lib", "lib64", "pyvenv.cfg")
_PREFIX = "registry-trial-"
# Hidden from arms, because they would reveal where the cases are.
_CWD_VARIABLES = ("PWD", "OLDPWD")


class Workspaces(NamedTuple):
    """Prepares workspaces in `cache`. Relative repository paths start from `base`."""

    cache: Path
    base: Path
    env: Mapping[str, str]
    seconds: float
    is_sandboxed: bool

    def warm_up(self, task: Task) -> bool:
        """Prepare the task's workspace unless it is cached. Return whether it was prepared."""
        with self._prepared(task) as (_, built):
            return built

    def copy(self, task: Task, target: Path) -> None:
        """Fill an empty folder from the prepared workspace."""
        with self._prepared(task) as (tree, _):
            shutil.copytree(tree, target, symlinks=True, dirs_exist_ok=True)
            for path in json.loads(tree.with_name("ready.json").read_bytes())["naming_itself"]:
                _relocate(target / path, tree, target)

    def prepare(self, task: Task, target: Path) -> None:
        """Fill an empty folder from the repository, and run the task's set-up in it."""
        (self._check_out if task.commit else self._commit_folder)(task, target)
        for command in task.setup_commands:
            outcome = self.set_up(command, target, task.hosts)
            _require_success(f"The set-up command {command[:200]!r}", outcome)

    def set_up(self, command: str, workspace: Path, hosts: tuple[Host, ...]) -> Outcome:
        """Run a command where no arm has worked. It keeps the user's files and variables."""
        view = View(hosts=hosts, all_files=True) if self.is_sandboxed else None
        return self._run(["bash", "-c", command], workspace, self.env, view)

    def shell(self, command: str, workspace: Path, view: View | None) -> Outcome:
        """Run one of a task's checks. In a sandbox it gets none of the user's own variables."""
        # The sandbox has a /tmp of its own.
        env = minimal_environment(self.env, Path("/tmp"), Path("/tmp")) if view else self.env
        return self._run(["bash", "-c", command], workspace, env, view)

    def _commit_folder(self, task: Task, target: Path) -> None:
        write_bundle(target, read_start(self.base / task.url))
        self._git(target, "init", "--quiet", "--template=")
        self._git(target, "add", "--all")
        self._git(target, *_PLAIN_COMMIT, "commit", "--quiet", "--allow-empty", "--message=Start")

    def _check_out(self, task: Task, target: Path) -> None:
        with tempfile.TemporaryDirectory(prefix="registry-clone-") as mirror:
            self._git(target, "clone", "--quiet", "--bare", "--", self._origin(task), mirror)
            commit = self._git(Path(mirror), "rev-parse", "--verify", f"{task.commit}^{{commit}}")
            # A whole clone would hold the later commits, and the solution among them.
            self._git(target, "init", "--quiet")
            self._git(target, "fetch", "--quiet", "--no-tags", mirror, commit)
        self._git(target, "checkout", "--quiet", "--detach", commit)

    @contextmanager
    def _prepared(self, task: Task) -> Iterator[tuple[Path, bool]]:
        version = task.commit or read_start(self.base / task.url).digest
        hosts = task.hosts if self.is_sandboxed else None
        key = json_digest([self._origin(task), version, task.setup_commands, hosts])[-32:]
        folder = self.cache.resolve() / key
        tree, marker = folder / "tree", folder / "ready.json"
        with locked(folder / "lock", create=True):
            # The marker is written last. If its digest differs, the tree was modified.
            digest = marker.exists() and json.loads(marker.read_bytes())["seen"]
            stale = digest != _tree_digest(tree)
            if stale:
                marker.unlink(missing_ok=True)
                remove_folder(tree)
                tree.mkdir()
                self.prepare(task, tree)
                ready = {"naming_itself": _self_references(tree), "seen": _tree_digest(tree)}
                write_atomically(marker, json.dumps(ready).encode(), durable=True)
            yield tree, stale

    def _origin(self, task: Task) -> str:
        local = self.base / task.url
        return str(local.resolve()) if os.path.exists(local) else task.url  # noqa: PTH110

    def _git(self, folder: Path, *args: str) -> str:
        outcome = self._run(["git", *args], folder, {**self.env, **_GIT_ENV})
        _require_success(f"git {args[0]}", outcome)
        return outcome.stdout.decode(errors="replace").strip()

    def _run(
        self, args: list[str], cwd: Path, env: Mapping[str, str], view: View | None = None
    ) -> Outcome:
        streams = Captured()
        return run_command(args, cwd=cwd, env=env, streams=streams, timeout=self.seconds, view=view)


class RunContext:
    """The state that all attempts of a run share.

    `env` is the arms' environment, and `keyless` is the same without providers' keys, for all other
    code. Setting `stop` cancels the run.
    """

    def __init__(self, session: Session, snapshot: Snapshot, env: Mapping[str, str]) -> None:
        self.session, self.snapshot, self.stop = session, snapshot, threading.Event()
        env = scratch_environment(env, tempfile.gettempdir())
        self.env = {name: value for name, value in env.items() if name not in _CWD_VARIABLES}
        if snapshot.is_sandboxed and (problem := sandbox_problem(self.env)):
            hint = (
                "Mend that. Or, to give agents and tests your own files and network, "
                f"add this line at the top of {snapshot.bench.path.name}: sandbox = false"
            )
            raise snapshot.bench.error("sandbox", f"is on, but {problem}", hint, "needs_missing")
        self.keys = {key for arm in snapshot.arms.values() for key in arm.models.key_variables}
        self.keyless = {name: value for name, value in self.env.items() if name not in self.keys}
        self.workspaces = Workspaces(
            cache=session.settings.home.cache / "workspaces",
            base=base_of(snapshot.bench.cases_path),
            env=step_environment(self.keyless),
            seconds=snapshot.bench.budgets.command_seconds,
            is_sandboxed=snapshot.is_sandboxed,
        )
        self.warm = snapshot.bench.workspaces == "warm"
        #: Each task's results in an untouched workspace, once they are known.
        self.initial_checks: dict[str, TaskChecks] = {}

    def view_of(self, hosts: tuple[Host, ...], *writable: Path) -> View | None:
        """Return what a trial's sandbox shows, or None if the cohort has none."""
        if not self.workspaces.is_sandboxed:
            return None
        return self._view._replace(writable=writable, hosts=hosts)

    def run_check(self, command: str, workspace: Path, task: Task) -> Outcome:
        """Run one of a task's checks, which may load whatever the arm wrote."""
        return self.workspaces.shell(command, workspace, self.view_of(task.hosts, workspace))

    @cached_property
    def _view(self) -> View:
        """Return the sandbox's view.

        All arms see this package, so that they differ only in `steps`.
        """
        python = [sys.executable, *site.getsitepackages(), site.getusersitepackages()]
        python += [
            f"{prefix}/{name}" for prefix in (sys.prefix, sys.base_prefix) for name in _PYTHON
        ]
        certificates = filter(None, map(self.env.get, CERTIFICATE_VARIABLES))
        base = self.workspaces.base
        unseen = {self.snapshot.bench.folder, base, SUITE, *self.session.settings.home}
        for case in self.snapshot.cases.values():
            if case.task:
                unseen |= {base / case.task.url, case.folder / (case.rules.hidden or "")}
        return View((), (PACKAGE, *map(Path, (*python, *certificates))), tuple(sorted(unseen)))

    @contextmanager
    def workspace(self, case: Case, attempt_id: str = "") -> Iterator[Path]:
        """Yield a new workspace inside a private temporary folder, and remove both afterwards."""
        root = Path(tempfile.mkdtemp(prefix=f"{_PREFIX}{attempt_id}")).resolve()
        try:
            workspace = root / "workspace"
            workspace.mkdir()
            if case.task:
                fill = self.workspaces.copy if self.warm else self.workspaces.prepare
                fill(case.task, workspace)
            yield workspace
        finally:
            remove_folder(root)


def warm_up(
    session: Session, path: Path, env: Mapping[str, str] = os.environ
) -> Iterator[tuple[str, bool]]:
    """Prepare a benchmark's workspaces. Yield each task's id, and whether it was prepared."""
    snapshot = take_snapshot(session, find_bench(path), b"", env)
    context = RunContext(session, snapshot, env)
    if not context.warm:
        hint = 'Remove that line, or write workspaces = "warm".'
        raise snapshot.bench.error(
            "workspaces", "is cold, so no trial would use a prepared one", hint
        )
    for case in snapshot.cases.values():
        if case.task:
            yield case.id, context.workspaces.warm_up(case.task)


def remove_stale_workspaces(attempt_id: str) -> None:
    """Remove a killed attempt's workspace, so that a retry cannot find its half-done work."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}{attempt_id}*"):
        with suppress(FileNotFoundError):
            if folder.lstat().st_uid == os.getuid():
                remove_folder(folder)


def stderr_tail(outcome: Outcome) -> str:
    return outcome.stderr.decode(errors="replace").strip()[-500:]


def refusal_sentence(hosts: Iterable[str]) -> list[str]:
    """Return one sentence on what a task's commands were refused, or none."""
    return list_sentence("The sandbox refused these, so check the task's hosts", sorted(hosts))


def _require_success(what: str, outcome: Outcome) -> None:
    if outcome.exit_code:
        ending = "ran out of time" if outcome.timed_out else f"exited with {outcome.exit_code}"
        said = [f"{what} {ending}.", *refusal_sentence(refusals(outcome)), stderr_tail(outcome)]
        hint = "Check the task's repo.url, commit and setup_commands, and budgets.command_seconds."
        raise RegistryError(" ".join(said).strip(), code="setup_failed", hint=hint)


def _paths(tree: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(tree):
        yield from (Path(parent, name) for name in (*folders, *files))


def _tree_digest(tree: Path) -> str:
    entries = ((path, path.lstat()) for path in _paths(tree))
    return json_digest(sorted((ascii(p), s.st_mode, s.st_size, s.st_mtime_ns) for p, s in entries))


def _self_references(tree: Path) -> list[str]:
    """List the files and links that contain the tree's absolute path.

    Unless these are rewritten, a copied virtual environment would point back into the cache.
    """
    own = os.fsencode(tree)

    def refers_to_tree(path: Path) -> bool:
        if path.is_symlink():
            return path.readlink().is_relative_to(tree)
        if not path.is_file() or path.stat().st_size > _MAX_REWRITE_BYTES:
            return False
        data = path.read_bytes()
        return own in data and b"\0" not in data

    return [str(path.relative_to(tree)) for path in _paths(tree) if refers_to_tree(path)]


def _relocate(path: Path, tree: Path, target: Path) -> None:
    if path.is_symlink():
        destination = target / path.readlink().relative_to(tree)
        path.unlink()
        path.symlink_to(destination)
    else:
        data = path.read_bytes().replace(os.fsencode(tree), os.fsencode(target))
        write_atomically(path, data, mode=path.stat().st_mode & 0o777)
