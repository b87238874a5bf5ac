import json
import tomllib

import pytest

from registry.content.bundles.packages import read_lock
from registry.core.bundle import File
from registry.runner.packages.machine_settings import public_index
from tests.support.locks import package_lock
from tests.support.package_index import PackageIndex, npm_lock
from tests.support.skill_trees import write_files


def block(*dependencies, close="# ///"):
    return f"# /// script\n# dependencies = {json.dumps(dependencies)}\n{close}\nimport top\n"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "skill"


@pytest.fixture
def index(package_index):
    package_index.wheel("leaf", "1.0")
    package_index.wheel("top", "1.0", requires=["leaf"])
    return package_index


@pytest.fixture
def lock(cli, folder, index):
    def run(files=None, *options):
        write_files(folder, files or {})
        return cli("packages", "lock", folder, "--json", *options)

    return run


def versions(done):
    assert done.code == 0, done
    return {each["name"]: each["version"] for each in done.json["packages"]}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "top==1.0\n"},
        {"requirements.txt": "# mine\r\n\r\nTOP >= 1  # why\r\n".encode("utf-16")},
        {"requirements.txt": "-r more/base.txt\n", "more/base.txt": "top\n"},
        {"pyproject.toml": '[project]\ndependencies = ["top"]\n'},
        {"main.py": block("top==1.0")},
        {"main.py": block("top", close="# /// ")},
    ],
)
def test_the_whole_closure_is_locked_by_hash_and_names_no_index(lock, folder, index, files):
    done = lock({"main.py": "import top\n"} | files)
    assert versions(done) == {"leaf": "1.0", "top": "1.0"}
    assert (done.json["written"], done.err) == (["requirements.lock", "step.toml"], "")
    data = (folder / "requirements.lock").read_bytes()
    assert index.url.encode() not in data
    hashes = [each.hashes[0] for each in read_lock("python", File("requirements.lock", data))]
    assert hashes[0] == index.wheel("leaf", "1.0").split("--hash=")[1].strip()
    step = tomllib.loads((folder / "step.toml").read_text())
    assert step == {"packages": {"python": "requirements.lock"}}


def test_locking_again_keeps_pins_additions_and_the_rest_of_step_toml(lock, folder, index):
    step = "# Ours.\r\ndescription = 'Mine' # short\r\n"
    lock({"main.py": "import top\n", "step.toml": step}, "--add", "top")
    assert (folder / "step.toml").read_bytes().startswith(step.encode())
    index.wheel("leaf", "2.0")
    again = lock()
    assert (versions(again), again.json["written"]) == ({"leaf": "1.0", "top": "1.0"}, [])
    assert versions(lock(None, "--add", "leaf>=2")) == {"leaf": "2.0", "top": "1.0"}


def test_a_lock_of_the_last_release_keeps_its_bytes(lock, folder):
    lock({"main.py": block("top")})
    first, _, _, *pins = (folder / "requirements.lock").read_text().splitlines(keepends=True)
    assert lock({"requirements.lock": "".join([first, *pins])}).json["written"] == []


def test_a_uv_lock_beside_a_script_decides_the_version(lock, index):
    digest = index.wheel("leaf", "1.0").split("--hash=")[1].strip()
    index.wheel("leaf", "2.0")
    wheel = f'{{ url = "{index.url}/files/leaf-1.0-py3-none-any.whl", hash = "{digest}" }}'
    uv_lock = (
        'version = 1\n[[package]]\nname = "leaf"\nversion = "1.0"\n'
        f'source = {{ registry = "{index.url}/simple" }}\nwheels = [{wheel}]\n'
    )
    assert versions(lock({"main.py": block("top"), "uv.lock": uv_lock}))["leaf"] == "1.0"


def test_no_package_is_guessed_from_an_import(lock, folder, index):
    done = lock({"main.py": "import json, top\n", "tool.js": "require('ws'); require('fs')"})
    assert [each["name"] for each in done.json["unprovided"]] == ["ws", "top"]
    assert f"registry packages lock {folder} --add PACKAGE --add npm:PACKAGE" in done.err
    assert (done.json["written"], index.requests) == ([], [])


def test_an_import_is_matched_to_the_wheel_that_holds_it(lock, index):
    index.wheel("pillow", "1.0", {"PIL/__init__.py": ""})
    done = lock({"main.py": "from PIL import Image\nimport yaml\n"}, "--add", "Pillow")
    assert [each["name"] for each in done.json["unprovided"]] == ["yaml"]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("absent", "packages_failed"),
        ("built", "packages_failed"),
        ("-e .", "bad_requirement"),
        ("top @ git+file:///top", "bad_requirement"),
        ("-r ../outside.txt", "bad_requirement"),
        ("--extra-index-url {url}/other\ntop", "bad_requirement"),
    ],
)
def test_what_has_no_wheel_on_the_index_is_refused(lock, folder, index, tmp_path, line, code):
    ran = tmp_path / "ran"
    index.sdist("built", "1.0", {"setup.py": f"open({str(ran)!r}, 'w')"})
    write_files(folder, {"main.py": "", "requirements.txt": line.format(url=index.url)})
    before = contents(folder)
    assert lock().json["code"] == code
    assert contents(folder) == before
    assert not ran.exists()


def test_a_private_index_gets_this_machines_credentials(lock, folder, index, monkeypatch):
    index.password = "open-sesame"
    monkeypatch.setenv("UV_DEFAULT_INDEX", f"corp={index.url}/simple")
    refused = lock({"main.py": block("top")})
    assert "UV_INDEX_NAME_PASSWORD" in refused.json["next"]
    monkeypatch.setenv("UV_INDEX_CORP_USERNAME", "user")
    monkeypatch.setenv("UV_INDEX_CORP_PASSWORD", index.password)
    assert "top" in versions(lock())
    assert not any(b"sesame" in data for data in contents(folder).values())


def test_node_packages_are_locked_without_a_host_or_an_install_script(lock, folder, index):
    index.npm("twig", "1.0.0", scripts={"postinstall": f"touch {folder}/ran"})
    index.npm("ws", "1.0.0", dependencies={"twig": "*"})
    project = json.dumps({"dependencies": {"ws": "*"}})
    done = lock({"scripts/main.js": "require('ws')", "scripts/package.json": project})
    assert done.json["written"] == ["scripts/package-lock.json", "step.toml"]
    assert index.url not in (folder / "scripts/package-lock.json").read_text()
    index.npm("twig", "2.0.0")
    index.npm("more", "3.0.0")
    added = lock(None, "--add", "npm:more@3")
    assert versions(added) == {"more": "3.0.0", "twig": "1.0.0", "ws": "1.0.0"}
    assert not (folder / "ran").exists()


def test_list_finds_the_approved_bundles_that_hold_a_package(registry, cli, lock, folder):
    def listed(*words):
        items = cli("packages", "list", "--json", *words, env=registry.env).json["items"]
        return [(each["name"], each.get("ref", "").partition("@")[0]) for each in items]

    lock({"main.py": block("top")})
    for name in ("approved", "waiting"):
        cli("publish", folder, "--name", name, env=registry.env)
    registry.approve("approved")
    assert listed(folder) == listed("waiting") == [("leaf", ""), ("top", "")]
    assert listed("--uses", "LEAF") == listed("--uses", "leaf==1.0") == [("leaf", "approved")]
    assert listed("--uses", "leaf==2.0") == []


def project(**dependencies):
    return {"main.ts": "", "package.json": json.dumps({"dependencies": dependencies})}


PRIVATE = "http://127.0.0.1:9/private"
TOP = {"main.py": "", "requirements.txt": "top"}
NAMING_AN_INDEX = {
    "uv.toml": TOP | {"uv.toml": f'[[index]]\nurl = "{PRIVATE}"'},
    "uv.toml's pip": {"s/a.py": block("top"), "uv.toml": f'pip.index-url = "{PRIVATE}"'},
    "a project of settings": TOP | {"pyproject.toml": f'tool.uv.index-url = "{PRIVATE}"'},
    "an index by name": {
        "main.py": "",
        "pyproject.toml": 'project.dependencies = ["top"]\ntool.uv.sources.top.index = "corp"',
    },
    "Poetry": TOP | {"pyproject.toml": f'[[tool.poetry.source]]\nurl = "{PRIVATE}"'},
    "Pipfile": TOP | {"Pipfile": f'[[source]]\nurl = "{PRIVATE}"'},
    ".npmrc": project(ws="*") | {".npmrc": f"; ours\r\nregistry = {PRIVATE}\r\n"},
    "a scope": project(ws="*") | {".npmrc": f'@corp:registry="{PRIVATE}"'},
    ".yarnrc": project(ws="*") | {".yarnrc": f'"@corp:registry" "{PRIVATE}"'},
    ".yarnrc.yml": project(ws="*") | {".yarnrc.yml": f"npmRegistryServer: {PRIVATE}"},
}


@pytest.mark.parametrize("case", NAMING_AN_INDEX)
def test_no_index_stands_in_for_a_private_one(lock, folder, index, case):
    index.npm("ws", "1.0.0")
    done = lock(NAMING_AN_INDEX[case])
    assert (done.json.get("code"), index.requests) == ("bad_requirement", [])
    assert not (folder / "step.toml").exists()


@pytest.mark.parametrize("case", ["uv.toml", "a project of settings", "Poetry", "a scope"])
def test_a_private_index_above_the_bundle_counts_within_its_repository(lock, folder, index, case):
    index.npm("ws", "1.0.0")
    *own, settings = NAMING_AN_INDEX[case].items()
    write_files(folder.parent, dict([settings, (".git/HEAD", "")]))
    assert lock(dict(own)).json.get("code") == "bad_requirement"
    assert not (folder / "step.toml").exists()
    assert lock({".git/HEAD": ""}).code == 0


def test_an_index_above_the_bundle_for_other_packages_does_not_count(lock, folder):
    text = f'[tool.uv]\nindex = [{{name = "a", url = "{PRIVATE}", explicit = true}}]\nsources.'
    write_files(folder.parent, {".git/HEAD": "", "pyproject.toml": text + 'torch.index = "a"'})
    assert lock(TOP).code == 0
    write_files(folder.parent, {"pyproject.toml": text + 'Top.index = "a"'})
    assert lock().json["code"] == "bad_requirement"


@pytest.mark.parametrize("setting", ["PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS", "UV_FIND_LINKS"])
@pytest.mark.parametrize("held", ["a copy", "its own", "its own name"])
def test_no_server_stands_in_for_a_folders_own_package(
    lock, index, tmp_path, monkeypatch, setting, held
):
    own = PackageIndex("", tmp_path)
    name = "mine" if held == "its own name" else "leaf"
    own.wheel(name, "1.0", None if held == "a copy" else {"private.py": ""})
    [file] = own.files
    wheels = {file: own.files[file], f"{name}/index.html": f'<a href="../{file}">{file}</a>'}
    monkeypatch.setenv(setting, write_files(tmp_path / "wheels", wheels).as_uri())
    monkeypatch.setenv("PIP_INDEX_URL", index.env["UV_DEFAULT_INDEX"])
    index.wheel("leaf", "2.0")
    if held != "its own":
        monkeypatch.delenv("UV_DEFAULT_INDEX")
    done = lock({"main.py": "", "requirements.txt": name})
    if held == "its own":
        assert (done.json.get("code"), file in done.out) == ("bad_requirement", True)
    else:
        assert versions(done) == ({"leaf": "2.0"} if held == "a copy" else {"mine": "1.0"})


def test_this_machines_index_and_the_public_one_may_be_named(lock, index):
    index.npm("ws", "1.0.0")
    files = {
        "requirements.txt": f"-i {public_index()}\ntop==1.0; python_version >= '3.8'\n",
        "uv.toml": f'[[index]]\nurl = "{index.url}/simple/"',
        ".npmrc": f"@corp:registry={index.url}/npm",
    }
    assert versions(lock(TOP | project(ws="*") | files)).keys() == {"leaf", "top", "ws"}


POETRY = {"pyproject.toml": '[tool.poetry.dependencies]\npython = "^3.10"\ntop = "^1.0"'}
PINNED_LEAF = '[[package]]\nname = "leaf"\nversion = "1.0"'


@pytest.mark.parametrize(
    "files",
    [
        POETRY | {"poetry.lock": PINNED_LEAF},
        TOP | {"pdm.lock": f'[metadata]\nlock_version = "4.5.0"\n{PINNED_LEAF}\nfiles = []'},
        {
            "Pipfile": '[packages]\ntop = "*"',
            "Pipfile.lock": '{"default": {"leaf": {"version": "==1.0"}}}',
        },
    ],
)
def test_the_pins_of_another_python_tool_are_kept(lock, index, files):
    index.wheel("leaf", "2.0")
    assert versions(lock({"main.py": ""} | files)) == {"leaf": "1.0", "top": "1.0"}


def test_a_pin_that_cannot_be_kept_is_refused(lock, folder):
    done = lock(TOP | {"poetry.lock": PINNED_LEAF.replace("1.0", "0.5")})
    assert done.json["code"] == "bad_requirement"
    assert not (folder / "requirements.lock").exists()


def test_the_bundles_cut_off_is_kept(lock, index):
    index.wheel("leaf", "2.0")
    done = lock(TOP | {"uv.toml": 'exclude-newer = "2001-01-01T00:00:00Z"'})
    assert done.json["code"] == "packages_failed"


NODE_PINS = [("ws", "1.0.0"), ("twig", "1.0.0"), ("twig", "2.0.0")]
NODE_LOCKS = {
    "yarn.lock": "".join(f'{n}@^{v}:\n  version "{v}"\n\n' for n, v in NODE_PINS),
    "pnpm-lock.yaml": "packages:\n" + "".join(f"  {n}@{v}: {{}}\n" for n, v in NODE_PINS),
    "bun.lock": '{\n  "packages": {\n'
    + "".join(f'    "{n}{v}": ["{n}@{v}", "", {{}}, ""],\n\n' for n, v in NODE_PINS)
    + "  }\n}\n",
    "npm-shrinkwrap.json": package_lock(
        ws={"integrity": None},
        twig={"version": "2.0.0", "integrity": None},
        **{"ws/node_modules/twig": {"integrity": None}},
    ),
}


@pytest.mark.parametrize("name", NODE_LOCKS)
def test_the_pins_of_another_node_tool_are_kept(lock, index, name):
    for version in ("1.0.0", "1.1.0", "2.0.0", "2.1.0"):
        index.npm("twig", version)
        index.npm("ws", version, dependencies={"twig": "^1.0.0"})
    done = lock(project(ws="^1.0.0", twig="^2.0.0") | {name: NODE_LOCKS[name]})
    assert sorted((p["name"], p["version"]) for p in done.json["packages"]) == sorted(NODE_PINS)


def test_a_pinned_pre_release_is_kept(lock, index):
    for version in ("1.0.0-next.1", "1.0.0-next.2"):
        index.npm("ws", version)
    pins = {"yarn.lock": 'ws@^1.0.0-next.0:\n  version "1.0.0-next.1"\n'}
    assert versions(lock(project(ws="^1.0.0-next.0") | pins)) == {"ws": "1.0.0-next.1"}


def test_a_lock_with_conflicting_peers_and_another_mirror_is_kept(lock, folder, index):
    index.npm("twig", "1.0.0")
    peers = {"peerDependencies": {"twig": "1"}}
    entries = {"twig": index.npm("twig", "2.0.0"), "ws": index.npm("ws", "1.0.0", **peers) | peers}
    entries["ws"]["resolved"] = f"{PRIVATE}/ws/-/ws-1.0.0.tgz"
    assert versions(lock({"main.js": ""} | npm_lock(**entries))) == {"twig": "2.0.0", "ws": "1.0.0"}
    assert PRIVATE not in (folder / "package-lock.json").read_text()


def test_a_lock_that_is_left_out_of_the_bundle_is_not_replaced(lock, folder):
    done = lock(TOP | {".registryignore": "*.lock", "requirements.lock": "mine"})
    assert (done.json["code"], (folder / "requirements.lock").read_text()) == ("unwritable", "mine")


@pytest.mark.parametrize("name", ["tool.py", "tool"])
def test_a_single_script_is_published_and_run_with_its_lock(registry, cli, index, folder, name):
    def script(requirement):
        text = f"#!/usr/bin/env python3\n{block(requirement)}print(top.VERSION)\n"
        write_files(folder, {name: text})

    def run(*words):
        return cli(*words, env=registry.env | index.env)

    script("top")
    written = run("packages", "lock", folder / name, "--json").json["written"]
    assert not any(index.url.encode() in data for data in contents(folder).values())
    assert written == [f"{name}.requirements.lock"]
    index.wheel("top", "2.0")
    assert run("packages", "lock", folder / name, "--json").json["written"] == []
    digest = run("publish", folder / name, "--json").json["digest"]
    assert digest in run("sync", folder, "--scripts", "--json").out
    registry.approve("tool")
    assert run("run", "tool").out == "1.0\n"

    script("top>=2")
    assert run("publish", folder / name, "--json").json["code"] == "packages_stale"
    assert "packages_stale" in run("sync", folder, "--scripts", "--dry-run", "--json").out
    assert run("check", "tool", "--json").json["digest"] == digest


def uv_lock(version):
    wheel = f'{{ url = "https://a.test/leaf-{version}-py3-none-any.whl", hash = "{{}}" }}'
    return (
        f'version = 1\n[[package]]\nname = "leaf"\nversion = "{version}"\n'
        f'source = {{ registry = "{public_index()}" }}\nwheels = [{wheel}]\n'
    )


def test_a_later_change_to_uvs_lock_of_a_script_counts(registry, cli, index, folder):
    def run(*words):
        return cli(*words, "--json", env=registry.env | index.env)

    write_files(folder, {"a.py": block("top")})
    assert versions(run("packages", "lock", folder / "a.py"))["leaf"] == "1.0"
    digest = index.wheel("leaf", "2.0").split("--hash=")[1].strip()
    write_files(folder, {"a.py.lock": uv_lock("2.0").replace("{}", digest)})
    assert run("publish", folder / "a.py").json.get("code") == "packages_stale"
    assert run("publish", folder).json.get("code") == "packages_stale"
    assert "packages_stale" in run("sync", folder, "--scripts").out
    assert versions(run("packages", "lock", folder / "a.py"))["leaf"] == "2.0"
    assert run("publish", folder / "a.py").json["digest"] in run("sync", folder, "--scripts").out


MEMBER = '[[package]]\nname = "member"\nsource = { editable = "member" }'


@pytest.mark.parametrize(
    "above",
    [
        {"uv.lock": uv_lock("1.0") + MEMBER},
        {"poetry.lock": PINNED_LEAF},
        {"pyproject.toml": 'tool.uv.constraint-dependencies = ["leaf<2"]'},
        {"uv.toml": 'resolution = "lowest"'},
    ],
)
def test_the_repositorys_pins_and_choices_are_followed(lock, folder, index, above):
    index.wheel("leaf", "2.0")
    write_files(folder.parent, {".git/HEAD": ""} | above)
    assert versions(lock(TOP))["leaf"] == "1.0"
    write_files(folder.parent, {"poetry.lock": PINNED_LEAF.replace("1.0", "2.0")})
    assert lock().json["written"] == []


def test_the_repositorys_overrides_apply_unless_the_bundle_has_its_own(lock, folder, index):
    index.wheel("leaf", "2.0")
    override = 'override-dependencies = ["leaf==%s"]'
    write_files(folder.parent, {".git/HEAD": "", "uv.toml": override % "1.0"})
    assert versions(lock(TOP))["leaf"] == "1.0"
    assert versions(lock({"uv.toml": override % "2.0"}))["leaf"] == "2.0"


def test_the_repositorys_node_pins_are_followed(lock, folder, index):
    packages = {"node_modules/ws": index.npm("ws", "1.0.0"), "apps/web": {"version": "0.1.0"}}
    index.npm("ws", "1.1.0")
    above = {"package-lock.json": json.dumps({"packages": packages}), ".git/HEAD": ""}
    write_files(folder.parent, above)
    assert versions(lock(project(ws="*"))) == {"ws": "1.0.0"}


def test_an_unreadable_lock_above_the_bundle_is_named(lock, folder):
    write_files(folder.parent, {".git/HEAD": "", "poetry.lock": "<<<<<<<"})
    [warning] = lock(TOP).json["warnings"]
    assert "poetry.lock" in warning


@pytest.mark.parametrize(("build", "code"), [("cpu", None), ("corp", "bad_requirement")])
def test_a_folders_build_for_some_hardware_is_the_servers_package(
    lock, index, tmp_path, monkeypatch, build, code
):
    own = PackageIndex("", tmp_path)
    own.wheel("leaf", f"1.0+{build}")
    monkeypatch.setenv("UV_FIND_LINKS", str(write_files(tmp_path / "wheels", own.files)))
    index.wheel("leaf", "2.0")
    assert lock(TOP).json.get("code") == code


def test_locking_says_what_it_is_doing(cli, folder, index):
    index.npm("ws", "1.0.0")
    done = cli("packages", "lock", write_files(folder, TOP | project(ws="*")))
    assert (done.code, "Python" in done.err, "Node" in done.err) == (0, True, True)
