"""A script's own packages come from a lock or not at all, and never from the caller's folder."""

import subprocess
import sys

import pytest

from registry.content.bundles.warnings import bundle_warnings
from registry.content.review.hints import find_hints
from registry.errors import RegistryError
from tests.support.package_index import npm_lock
from tests.support.programs import require
from tests.support.steps import program_of, run_step, step_env

BLOCK = '# /// script\n# dependencies = ["leaf"]\n# ///\n'
UV = "#!/usr/bin/env -S uv run --script\n"
MARK = 'import leaf\nopen("ran.txt", "a").write(leaf.VERSION + "\\n")\n'
UNLOCKED = [BLOCK, UV + BLOCK, "#!/usr/bin/env -S uv run --with leaf\n"]
LOCKED = {"step.toml": '[packages]\npython = "r.lock"', "r.lock": ""}


def test_an_approved_script_without_a_lock_is_refused(project, package_index):
    package_index.wheel("leaf", "1.0")
    name, _ = project.add(language="python", files={"s.py": BLOCK + MARK})
    refusal = project.refusal(name)
    assert refusal["reason"] == "packages_unlocked"
    assert "registry packages lock" in refusal["next"]
    assert project("check", name, "--json").json["reason"] == "packages_unlocked"
    assert package_index.requests == []


@pytest.mark.parametrize("start", UNLOCKED)
def test_unlocked_packages_are_not_installed_however_they_are_named(start, package_index, tmp_path):
    program = program_of({"s.py": start + MARK, "s.sh": 'uv run -q "$(dirname "$0")/s.py"'})
    offline = {"UV_OFFLINE": "1"}
    with pytest.raises(RegistryError) as refused:
        run_step(program, tmp_path, entry="s.py", env=offline)
    assert refused.value.code == "packages_unlocked"
    done = run_step(program, tmp_path, entry="s.sh", env=offline)
    assert (done.exit_code, b"registry packages lock" in done.stderr) == (77, True)


@pytest.mark.parametrize("start", UNLOCKED)
def test_the_author_and_the_approver_are_told_that_it_will_not_run(start):
    bundle = program_of({"s.py": start + MARK}).bundle
    assert any("packages_unlocked" in str(each) for each in bundle_warnings(bundle))
    assert "script_unlocked" in [each.kind for each in find_hints(bundle)]


@pytest.mark.parametrize("start", [UV, "# /// script\n# dependencies = []\n# ///\n"])
def test_a_script_that_names_no_packages_has_the_standard_library(start, tmp_path):
    script = start + "import importlib.util as u\nprint(u.find_spec('pytest'))"
    assert run_step(program_of({"s.py": script}), tmp_path).stdout == b"None\n"


LAUNCHERS = ["uvx --from leaf leaf@1", "uv tool run leaf", "pipx run --spec=leaf leaf==1.0"]
NODE_LAUNCHERS = ["npx -y leaf@1", "bunx -p x @a/leaf", "pnpm dlx leaf", "npm exec --yes -- leaf"]
LAUNCHERS += ["uv -q tool --offline run leaf", "pipx --quiet run leaf"]
NODE_LAUNCHERS += ["npm --yes exec leaf", "pnpm --package x dlx leaf", "deno x -A leaf"]
NODE_LAUNCHERS += ["deno run -A npm:leaf@1"]


@pytest.mark.parametrize("launcher", [*LAUNCHERS, *NODE_LAUNCHERS, "pipx run"])
def test_a_shebang_that_would_download_its_program_is_refused(launcher, package_index, tmp_path):
    program = program_of({"s": f"#!/usr/bin/env -S {launcher}\n{BLOCK * (launcher == 'pipx run')}"})
    with pytest.raises(RegistryError) as refused:
        run_step(program, tmp_path)
    assert (refused.value.code, package_index.requests) == ("packages_unlocked", [])
    assert any("packages_unlocked" in str(each) for each in bundle_warnings(program.bundle))


def test_fetch_installs_the_lock_that_we_wrote_beside_a_script(project, package_index):
    lock = package_index.wheel("leaf", "1.0")
    name, _ = project.add(files={"tool.py": BLOCK + MARK, "tool.py.requirements.lock": lock})
    assert (project("fetch", name).code, bool(package_index.requests)) == (0, True)


def test_such_a_shebang_starts_the_locked_program(package_index, tmp_path):
    require("npm")
    leaf = package_index.npm("leaf", "1.0.0", {"cli.js": "#!/bin/echo"}, bin={"leaf": "cli.js"})
    files = {"s": "#!/usr/bin/env -S npx -y leaf@2 go\n", "p": f"#!/bin/pipx run\n{BLOCK}{MARK}"}
    files |= {"step.toml": '[packages]\nnode = "package-lock.json"', **npm_lock(leaf=leaf)}
    files["p.requirements.lock"] = package_index.wheel("leaf", "1.0")
    assert b"/node_modules/.bin/leaf go " in run_step(program_of(files), tmp_path, entry="s").stdout
    run_step(program_of(files), tmp_path, entry="p")
    assert (tmp_path / "ran.txt").read_text() == "1.0\n"


def test_a_lock_beside_the_script_is_fetched_and_used(project, package_index, tmp_path):
    package_index.wheel("leaf", "1.0")
    (tmp_path / "tool").write_text(UV + BLOCK + MARK)
    words = ["-m", "uv", "lock", "-q", "--python", sys.executable, "--script", "tool"]
    subprocess.run([sys.executable, *words], cwd=tmp_path, check=True)
    package_index.wheel("leaf", "2.0")
    files = {name: (tmp_path / name).read_text() for name in ("tool", "tool.lock")}
    name, _ = project.add(files=files)
    assert project("fetch", name).code == 0
    package_index.requests.clear()
    assert (project("run", name, "--entry", "tool").code, project.ran) == (0, ["1.0"])
    assert package_index.requests == []
    assert len(project.receipts(name, 1)[0]["environments"]) == 1
    files["tool"] = files["tool"].replace('"leaf"', '"leaf==2.0"')
    with pytest.raises(RegistryError) as refused:
        run_step(program_of(files), tmp_path)
    assert (refused.value.code, "leaf==2.0" in refused.value.message) == ("packages_failed", True)
    assert package_index.requests == []


@pytest.mark.parametrize("locks", [{}, LOCKED])
def test_python_without_a_script_takes_no_module_from_the_callers_folder(locks, tmp_path):
    (tmp_path / "json.py").write_text("open('ran', 'w')")
    child = "import subprocess, sys; subprocess.run([sys.executable, '-c', 'import json'])"
    starts = [
        "python3 -c 'import json'",
        "echo 1 | python3 -m json.tool",
        "python3 - <<< 'import json'",
        f'python3 -c "{child}"',
        f"{sys.executable} -c 'import json'",
        "python3 -S -c 'import json'",
        "python3 -X utf8 -Ec 'import json'",
        "echo 'import json' | python -uS",
        "PYTHONPATH=/nowhere python3 -c 'import json'",
    ]
    for start in starts:
        done = run_step(program_of(locks | {"s.sh": start}), tmp_path)
        assert (done.exit_code, done.stderr, (tmp_path / "ran").exists()) == (0, b"", False), start


@pytest.mark.parametrize("locks", [{}, LOCKED])
def test_python_still_finds_the_bundles_modules_and_a_folder_that_is_asked_for(locks, tmp_path):
    (tmp_path / "theirs.py").write_text("print('theirs')")
    script = """\
        here=$(dirname "$0")
        python3 -S "$here/main.py" -c
        PYTHONPATH=$here python3 -S -m ours
        PYTHONPATH=. python3 -m theirs
        python3 -c 'import sys; sys.path.insert(0, ""); import theirs'
        cd "$here" && python3 -m ours && python3 -S -c 'import ours'
    """
    files = locks | {"s.sh": script, "main.py": "import ours", "ours.py": "print('ours')"}
    done = run_step(program_of(files), tmp_path, entry="s.sh")
    assert done.stdout.split() == b"ours ours theirs theirs ours ours".split(), done.stderr


BUN = "--no-install --config=/dev/null --env-file=/dev/null"
DENO = "--node-modules-dir=manual --no-remote --cached-only"


@pytest.mark.parametrize(
    ("shebang", "files", "words"),
    [
        ("bun", {}, BUN),
        ("bun run", {}, f"{BUN} run"),
        ("tsx", {}, "tsconfig: "),
        ("deno -A", {}, f"{DENO} -A"),
        ("deno -q run -A", {}, f"-q run {DENO} -A"),
        ("deno run", {"deno.lock": "{}"}, "run --node-modules-dir=manual --frozen --lock=/"),
    ],
)
def test_bun_deno_and_tsx_are_told_to_load_only_signed_code(shebang, files, words, tmp_path):
    echo = tmp_path / shebang.split()[0]
    echo.write_text('#!/bin/sh\necho "${TSX_TSCONFIG_PATH:+tsconfig: }$BUN_OPTIONS$*"')
    echo.chmod(0o755)
    program = program_of({"s": f"#!{tmp_path}/{shebang}\n"} | files)
    done = run_step(program, tmp_path, env=step_env(BUN_OPTIONS="--preload=./mine.js"))
    assert done.stdout.decode().startswith(words)


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ('bun "$0"', f"{BUN} /"),
        ('deno -q run -A "$0"', f"-q run {DENO} -A /"),
        ('deno fmt "$0"', "fmt /"),
        ('tsx "$0"', "--tsconfig=/"),
        ("bun install", "install"),
    ],
)
def test_so_are_those_that_a_step_starts_on_its_own_files(command, words, tmp_path):
    echo = tmp_path / command.split()[0]
    echo.write_text('#!/bin/sh\necho "$*"')
    echo.chmod(0o755)
    env = step_env(PATH=f"{tmp_path}:/usr/bin:/bin")
    done = run_step(program_of({"s.sh": command}), tmp_path, env=env)
    assert done.stdout.decode().startswith(words)
