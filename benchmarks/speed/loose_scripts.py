"""Syncing a generated repository of loose scripts that share libraries."""

import json
import os
import random
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.speed.figures import Figure, duration, expect
from benchmarks.speed.stage import REGISTRY, Stage

SCRIPTS = 1500
_FOLDERS, _COMMON, _PEAK_BYTES = 30, 8, 300e6
_START = '#!/usr/bin/env bash\n# {}\n{}="$(cd "$(dirname "${{BASH_SOURCE[0]}}")" && pwd)"\n'


def write_script_tree(root: Path, count: int) -> Path:
    """Each script sources 80 KB of libraries through a link, and every fifth calls a sibling."""
    choose = random.Random(1)

    def body(functions: int) -> str:
        names = [f"task_{choose.getrandbits(32):x}" for _ in range(functions)]
        return "".join(
            f"# Prints what {name} finds in a file, or else says that there is none to read.\n"
            f'{name}() {{\n    local file="$1"\n    [ -f "$file" ] || echo "No $file" >&2\n'
            f'    grep -c {name} "$file" | sort\n}}\n'
            for name in names
        )

    files = {f"lib/common{n}.sh": body(45) for n in range(_COMMON)}
    sources = "".join(f'. "$lib/common{n}.sh"\n' for n in range(_COMMON))
    for n in range(_FOLDERS):
        files[f"lib/area{n}.sh"] = _START.format("A library.", "lib") + sources + body(20)
    for n in range(count - len(files)):
        area = n % _FOLDERS
        text = _START.format(f"Does job {n}.", "here") + f'. "$here/lib/area{area}.sh"\n' + body(8)
        files[f"area{area}/job{n}.sh"] = text + f'"$here/job{area}.sh"\n' * (n % 5 == 4)
    for path, text in files.items():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(text)
    for folder in root.glob("area*"):
        (folder / "lib").symlink_to("../lib")
    return root


def scripts(stage: Stage) -> Iterator[Figure]:
    served = stage.serve(stage.size.waiting)
    tree = write_script_tree(stage.new_folder(), SCRIPTS)
    served.command("sync", "--help")  # Compiles its modules.
    words, env = [REGISTRY, "sync", "--scripts", "--json", str(tree)], served.variables()
    for turn, status, limit in (("First", "new", 30), ("Second", "unchanged", 5)):
        started = time.perf_counter()
        with subprocess.Popen(words, env=env, stdout=subprocess.PIPE) as process:
            printed = process.stdout.read()
            usage = os.wait4(process.pid, 0)[2]
        seconds, peak = time.perf_counter() - started, usage.ru_maxrss * 1024
        statuses = [bundle["status"] for bundle in json.loads(printed)["bundles"]]
        expect(statuses == [status] * SCRIPTS, statuses)
        yield Figure(
            f"{turn} `registry sync` of {SCRIPTS:,} loose scripts",
            f"{duration(seconds)}, {peak / 1e6:.0f} MB",
            target=f"under {limit} s and {_PEAK_BYTES / 1e6:.0f} MB",
            met=seconds < limit and peak < _PEAK_BYTES,
        )
