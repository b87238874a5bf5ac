"""Starting a step with locked packages, against the same step without."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.faults.callers import Approver, Caller
from benchmarks.speed.figures import Figure, at_most, expect, interleaved
from benchmarks.speed.peers import find_peer
from benchmarks.speed.stage import Stage
from tests.support.package_index import PackageIndex, npm_lock, serving_index

#: An environment is checked before each run, which takes longer the more files it has.
_MODULES = (100, 2500)
_SCRIPTS = {"Python": {"s.py": "print('hello')\n"}, "Node": {"s.js": "console.log('hello')\n"}}


def packages(stage: Stage) -> Iterator[Figure]:
    served = stage.serve(stage.size.waiting)
    approver = Approver(served.filled.key, served.filled.log)
    # Both sides get the same interpreters, and neither a version manager's shim.
    path = f"/usr/bin:/bin:{Path(find_peer('node')).parent}"

    def approved(name: str, files: dict[str, str]) -> str:
        with Caller(served.url, served.token) as caller:
            digest = caller.publish(name, files).required()["digest"]
            approver.approve(caller, name, digest).required()
        return name

    with serving_index(stage.new_folder()) as index:

        def run(name: str, _round: int) -> None:
            printed = served.command("run", name, PATH=path, **index.env)
            expect(printed == "hello\n", printed)

        for language, script in _SCRIPTS.items():
            plain = approved(language.lower(), script)
            for count in _MODULES:
                locked = approved(f"{plain}-{count}", script | _lock(index, language, count))
                seconds = interleaved(stage.size.rounds, partial(run, locked), partial(run, plain))
                title = f"Warm `registry run`, {language}, {count:,} locked modules"
                yield at_most(title, 1.2, seconds, "no packages")


def _lock(index: PackageIndex, language: str, count: int) -> dict[str, str]:
    """Return the files that lock a new package, which has ten modules in each folder."""
    version, paths = f"{count}.0.0", [f"wide/part{n // 10}/module{n}" for n in range(count)]
    if language == "Node":
        entry = index.npm("wide", version, {f"{path}.js": "" for path in paths})
        return npm_lock(wide=entry) | {"step.toml": '[packages]\nnode = "package-lock.json"\n'}
    lock = index.wheel("wide", version, {f"{path}.py": "" for path in paths})
    return {"requirements.lock": lock, "step.toml": '[packages]\npython = "requirements.lock"\n'}
