"""Comparing a lock with the files that it was made from."""

import json

import pytest

from registry.content.bundles.requirements import LOCK_HEADER
from registry.content.bundles.stale_locks import require_current_locks
from registry.content.review.diff import compare
from registry.core.step import read_step
from registry.errors import InputError
from tests.support.locks import A, B, bundle_of, package_lock, python_step

WINDOWS = "; sys_platform == 'win32'"
FORKS = ("six==1 ; python_version < '3.12'", "six==2 ; python_version >= '3.12'")


def theirs(requirements, *locked, **files):
    return python_step(*locked) | {"requirements.txt": requirements} | files


def ours(requirements, *locked, made_for="six", **files):
    files = theirs(requirements, *locked, **files)
    header = f'{LOCK_HEADER}\n# for: {made_for}\n# requires-python = ">=3.10"\n'
    return files | {"requirements.lock": header + files["requirements.lock"]}


def poetry(version, digest=A):
    text = f'[[package]]\nname = "Six"\nversion = "{version}"\nfiles = [{{ hash = "{digest}" }}]'
    return {"poetry.lock": text}


def script(*dependencies):
    lock = f"""version = 1
manifest.requirements = [{{ name = "six" }}]
[[package]]
name = "six"
version = "1"
source.registry = "https://a.example"
wheels = [{{ url = "https://a.example/six-1-py3-none-any.whl", hash = "{A}" }}]
"""
    block = f"# /// script\n# dependencies = {json.dumps(dependencies)}\n# ///\n"
    return python_step(lock="run.py.lock") | {"run.py": block, "run.py.lock": lock}


def node(wanted, made_for="^1.0.0", **files):
    lock = json.loads(package_lock(ws={}))
    lock["packages"][""] = {"dependencies": {"ws": made_for}}
    return {
        "a.js": "",
        "step.toml": '[packages]\nnode = "package-lock.json"',
        "package.json": json.dumps({"dependencies": wanted}),
        "package-lock.json": json.dumps(lock),
    } | files


STALE = {
    "another version": theirs("six==1.17.0", "six==1.16.0"),
    "another package": theirs("six\nnew", "six==1"),
    "an include": theirs("-r more.txt", "six==1", **{"more.txt": "six>1"}),
    "a constraint": theirs("six\n-c more.txt", "six==1", **{"more.txt": "six>1"}),
    "a script": theirs("", "six==1", **{"a.py": '# /// script\n# dependencies=["six>1"]\n# ///\n'}),
    "a caret": theirs("", "six==0.2", **{"pyproject.toml": 'tool.poetry.dependencies.six="^0.1"'}),
    "an address": theirs("six @ https://a.example/six-1-py3-none-any.whl", "six==1"),
    "a marked version": theirs(f"six==2 {WINDOWS}", f"six==1 {WINDOWS}"),
    "one fork": theirs("six>=2", *FORKS),
    "a marker dropped": ours("six", f"six==1 {WINDOWS}"),
    "a marked package": ours("six\nnew; sys_platform == 'linux'", "six==1"),
    "a removal": ours("six", "six==1", "gone==1", made_for="gone six"),
    "a removal from a script": script(),
    "an extra in a script": script("six[more]"),
    "a script's lock that step.toml does not name": script("six>1") | {"step.toml": ""},
    "an npm removal": node({}),
    "an extra": ours("six[more]", "six==1"),
    "Git": ours("six @ git+https://a.example/six", "six==1"),
    "a pin": ours("six", "six==1", **poetry("2")),
    "a pin's hash": ours("six", "six==1", **poetry("1", B)),
    "an npm range": node({"ws": "^2.0.0"}),
    "an npm package": node({"ws": "^1.0.0", "more": "*"}),
    "an npm lock at odds with itself": node({"ws": "2.0.0"}, "2.0.0"),
    "an inner package.json": node(
        {"ws": "^1.0.0"}, **{"s/a.js": "", "s/package.json": '{"dependencies": {"ws": "2"}}'}
    ),
    "an npm pin": node({"ws": "^1.0.0"}, **{"yarn.lock": 'ws@^1.0.0:\n  version "1.1.0"\n'}),
}
CURRENT = {
    "another spelling": ours("SIX == 1.0.0  # why", "six==1"),
    "a pre-release": ours("six", "six==1.0rc1"),
    "a script": script("six"),
    "forks": ours("\n".join(FORKS), *FORKS),
    "an older Python": ours("six\nold; python_version < '3.9'", "six==1"),
    "an extra": ours("six[More_X]", "six[more-x]==1"),
    "an override": ours("six==2", "six==1", **{"uv.toml": 'override-dependencies = ["six==1"]'}),
    "a lock for one platform": theirs(f"six\ncolorama {WINDOWS}", "six==1"),
    "a lock for new Pythons": theirs("six", "six==1 ; python_version >= '3.12'"),
    "a pin": ours("six", "six==1", **poetry("1.0")),
    "a pin that is ruled out": ours("six>1", "six==2", **poetry("1")),
    "npm": node({"ws": "^1.0.0"}),
}


@pytest.mark.parametrize("case", STALE)
def test_a_contradicted_lock_is_refused_and_shown_in_a_review(case):
    bundle = bundle_of(STALE[case])
    with pytest.raises(InputError) as refused:
        require_current_locks(bundle, read_step(bundle))
    assert refused.value.code == "packages_stale"
    assert any(table.problems for table in compare(bundle, bundle).packages)


@pytest.mark.parametrize("case", CURRENT)
def test_a_lock_that_agrees_passes(case):
    bundle = bundle_of(CURRENT[case])
    require_current_locks(bundle, read_step(bundle))
