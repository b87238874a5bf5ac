"""Reading locks, and finding the packages that a bundle names without one."""

import pytest

from registry.content.bundles.packages import MAX_PACKAGES, Package, read_lock
from registry.core.bundle import File
from registry.core.declared import requirements_of
from registry.core.step import read_step
from registry.errors import InputError
from tests.support.locks import BLOCK, INTEGRITY, A, B, bundle_of, package_lock, python_step

HOST = "https://files.example"
WHEEL = f"{HOST}/x/my_lib-1.0-py3-none-any.whl"
UV_LOCK = f"""version = 1
[[package]]
name = "project"
source = {{ virtual = "." }}
[[package]]
name = "my-lib"
version = "1.0"
source = {{ registry = "https://index.example/simple" }}
sdist = {{ url = "{HOST}/my_lib-1.0.tar.gz", hash = "{B}" }}
wheels = [{{ url = "{WHEEL}", hash = "{A}" }}]
"""
PYLOCK = f"""lock-version = "1.0"
created-by = "test"
[[packages]]
name = "my-lib"
version = "1.0"
wheels = [{{ url = "{WHEEL}", hashes = {{ md5 = "0", sha256 = "{A[7:]}" }} }}]
"""
INSIDE = {"inBundle": True, "integrity": None}


def read(path, text, encoding="utf-8"):
    return read_lock(
        "node" if path.endswith("json") else "python", File(path, text.encode(encoding))
    )


@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_hashed_requirements(encoding, end):
    text = (
        f"# header\n\nMy_Lib[x] == 1.0 ; python_version < '3.11' \\\n --hash={B} \\\n\t--hash {A}\n"
        f"  # a comment continues nothing \\\nother==2 --hash={A}  # via my-lib"
    )
    assert read("r.lock", text.replace("\n", end), encoding) == (
        Package("python", "my-lib", "1.0", (A, B), None, 'python_version < "3.11"', ("x",)),
        Package("python", "other", "2", (A,)),
    )


@pytest.mark.parametrize(
    ("path", "text", "hashes", "source"),
    [
        ("scripts/uv.lock", UV_LOCK, (A, B), HOST),
        ("a.py.lock", UV_LOCK.replace(f'url = "{HOST}', 'path = "'), (A, B), None),
        ("pylock.toml", PYLOCK, (A,), HOST),
        ("pylock.a.toml", PYLOCK.replace(WHEEL, f"{WHEEL}#other"), (A,), f"{WHEEL}#other"),
        ("r.txt", f"my-lib @ {WHEEL} --hash={A}", (A,), WHEEL),
        ("r.txt", f"my-lib==1.0 --hash={A}\n-i https://good.example@files.example", (A,), HOST),
    ],
)
def test_an_address_in_a_lock_is_its_source(path, text, hashes, source):
    assert read(path, text) == (Package("python", "my-lib", "1.0", hashes, source),)


def test_an_npm_package_cannot_pass_for_another():
    other = f"{HOST}/evil/-/evil-1.0.0.tgz"
    text = package_lock(
        a={}, b={"resolved": f"{HOST}/b/-/b-1.0.0.tgz"}, c={"resolved": other}, ws={"name": "evil"}
    )
    packages = read("package-lock.json", text)
    assert packages[0] == Package("node", "a", "1.0.0", (INTEGRITY,))
    assert [(p.name, p.source) for p in packages[1:]] == [("b", HOST), ("c", other), ("evil", None)]


@pytest.mark.parametrize(
    ("path", "text", "words"),
    [
        ("r.txt", "a==1", "a 1 lacks a SHA-256"),
        ("r.txt", "a==1 --hash=md5:" + "0" * 32, "lacks a SHA-256"),
        ("r.txt", f"a>=1 --hash={A}", "not one version"),
        ("r.txt", f"a==1.* --hash={A}", "not one version"),
        ("r.txt", "-r other.txt", "'-r other.txt'"),
        ("r.txt", "--no-binary :all:", "--no-binary"),
        ("r.txt", f"a==1 --hash={A}\fb==1 --hash={A}", "not one version"),
        ("r.txt", f"a==1 ; os_name == 'x' --config-settings=x --hash={A}", "not one version"),
        ("r.txt", f"a @ git+https://example.org/a --hash={A}", "not one version"),
        ("r.txt", "-f ./wheels", "not a plain http"),
        ("r.txt", f"a==1 --hash={A}\n" * (MAX_PACKAGES + 1), "over 5,000 packages"),
        ("uv.lock", UV_LOCK.replace("registry", "git"), "Git or a folder"),
        ("uv.lock", UV_LOCK.replace(f', hash = "{A}"', ""), "lacks a SHA-256"),
        ("uv.lock", "version = 2", "version must be at most 1"),
        ("uv.lock", "a==1", "not valid TOML"),
        ("pylock.toml", PYLOCK.replace("sha256", "sha1"), "lacks a SHA-256"),
        ("pylock.toml", PYLOCK.replace("url", "path"), "Git or a folder"),
        ("pylock.toml", PYLOCK.replace("my_lib", "other"), "not consistent"),
        ("p.json", package_lock(a={}, **{"a/node_modules/b": INSIDE}), "b 1.0.0 lacks a SHA-256"),
        ("p.json", '{"lockfileVersion": 1}', "version 2 or 3"),
        ("p.json", "[]", "must be a table"),
        ("p.json", package_lock(a={"integrity": "sha1-" + "A" * 28}), "lacks a SHA-256"),
        ("p.json", package_lock(a={"link": True}), "Git or a folder"),
        ("p.json", package_lock(**{"../../a": {}}), "Git or a folder"),
        ("p.json", package_lock(a={"version": f"{HOST}/a.tgz"}), "no exact version"),
        ("p.json", package_lock(a={"resolved": "https://a.example\\@b.example"}), "plain http"),
    ],
    ids=lambda value: value[:20],
)
def test_an_unusable_lock_is_refused_with_its_cause(path, text, words):
    with pytest.raises(InputError) as refused:
        read(path, text)
    assert refused.value.code == "bad_lock"
    assert words in refused.value.message


def test_a_package_inside_anothers_archive_needs_no_hash_of_its_own():
    inside = {"a/node_modules/b": INSIDE | {"dependencies": {"c": "1"}}, "a/node_modules/c": INSIDE}
    packages = read("p.json", package_lock(a={"bundleDependencies": ["b"]}, **inside))
    assert [(p.name, p.hashes) for p in packages] == [("a", (INTEGRITY,)), ("b", ()), ("c", ())]


NODE = {"s/package.json": '{"dependencies": {"ws": "^8"}}', "s/lib/a.mjs": ""}


@pytest.mark.parametrize(
    ("files", "unlocked"),
    [
        ({"a.py": BLOCK}, "a.py"),
        ({"a.py": BLOCK.replace("///\n", "/// \r\n")}, "a.py"),
        ({"a.py": BLOCK.replace("]", "")}, "a.py"),
        ({"a.py": BLOCK.replace('"top==1.0"', "")}, None),
        ({"a.py": BLOCK, "step.toml": "[packages]"}, "a.py"),
        ({"a.py": BLOCK} | python_step("top==1.0"), None),
        ({"s/a.py": "", "requirements.txt": "top"}, "requirements.txt"),
        ({"s/a.py": "", "requirements.txt": "# none\n"}, None),
        ({"a.sh": "", "requirements.txt": "top"}, None),
        ({"a.sh": "python3 -m top", "requirements.txt": "top"}, "requirements.txt"),
        ({"a.sh": "npx ws", "package.json": NODE["s/package.json"]}, "package.json"),
        ({"a.sh": "echo nodes", "package.json": NODE["s/package.json"]}, None),
        ({"a.py": "", "pyproject.toml": 'project.dependencies = ["top"]'}, "pyproject.toml"),
        ({"a.py": "", "pyproject.toml": "[tool.ruff]"}, None),
        ({"fixtures/a.py": BLOCK, "fixtures/requirements.txt": "top"}, None),
        ({"a.py": "", "pyproject.toml": 'tool.poetry.dependencies.top = "^1"'}, "pyproject.toml"),
        ({"a.py": "", "pyproject.toml": 'tool.poetry.dependencies.python = "^3.9"'}, None),
        ({"a.py": "", "Pipfile": '[packages]\ntop = "*"'}, "Pipfile"),
        (NODE, "s/package.json"),
        ({"s/package.json": NODE["s/package.json"], "s/a.ts": ""}, "s/package.json"),
        ({"s/package.json": NODE["s/package.json"], "s/a": "#!/usr/bin/env bun"}, "s/package.json"),
        (NODE | python_step("top==1.0"), "s/package.json"),
        (NODE | {"s/package.json": '{"devDependencies": {"ws": "^8"}}'}, None),
    ],
)
def test_what_counts_as_naming_packages_without_a_lock(files, unlocked):
    bundle = bundle_of(files)
    assert requirements_of(bundle, read_step(bundle)).unlocked == unlocked
