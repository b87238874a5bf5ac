"""A file that would not arrive as its author has it stops a publish."""

import io
import zipfile

import httpx
import pytest

from tests.support.repositories import git, new_repository
from tests.support.skill_trees import write_files

NFC, NFD = "caf\u00e9", "cafe\u0301"


@pytest.fixture(params=["publish", "sync", "archive"])
def publish(request, cli, sqlite_registry, tmp_path):
    """Publish files as `a`, and return the refusal's code, or else the warnings."""

    def send(files):
        env = sqlite_registry.env
        if request.param == "archive":
            with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
                for path, text in files.items():
                    archive.writestr(path, text)
            token = {"Authorization": f"Bearer {env['REGISTRY_TOKEN']}"}
            url = f"{env['REGISTRY_URL']}/v1/versions?name=a"
            answer = httpx.post(url, content=buffer.getvalue(), headers=token).json()
        else:
            answer = cli(request.param, write_files(tmp_path / "a", files), "--json", env=env).json
        [answer] = answer.get("failed") or answer.get("bundles") or [answer]
        return answer.get("code") or answer["warnings"]

    return send


@pytest.mark.parametrize("script", [f"cat {NFD}.txt", "printf 'cafe\\u0301'"])
def test_a_name_that_a_script_spells_in_nfd_is_refused(publish, script, cli, sqlite_registry):
    assert publish({"step.toml": "", "run.sh": script, f"{NFD}.txt": ""}) == "bad_path"
    assert cli("check", "a", "--json", env=sqlite_registry.env).json["reason"] == "unknown"


def test_a_name_that_only_the_disk_spells_in_nfd_is_stored_in_nfc_and_named(publish):
    warnings = publish({"step.toml": "", "run.sh": f"cat {NFC}.txt", f"{NFD}.txt": ""})
    assert sum(f"{NFC}.txt" in each and "NFC" in each for each in warnings) == 1


@pytest.mark.parametrize("line", ["big", "!big"])
def test_an_lfs_pointer_is_refused_until_it_is_left_out_or_named(project, line):
    files = {"run.sh": "", "big": "version https://git-lfs.example/v1\n"}
    command = ("publish", write_files(project.folder / "a", files), "--json")
    assert project(*command, "--name", project.prefix).json["code"] == "content_missing"
    write_files(project.folder / "a", {".registryignore": line})
    assert project(*command, "--name", project.prefix).json["changed"]


def test_a_submodule_that_is_not_checked_out_is_refused(project):
    folder = write_files(new_repository(project.folder) / "a", {"run.sh": ""})
    (folder / "vendor").mkdir()
    git(folder, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},a/vendor")
    command = ("publish", "--name", project.prefix, "--json")
    assert project(*command, "a").json["code"] == "content_missing"
    assert project(*command, "a/run.sh").code == 0
    write_files(folder, {"vendor/lib.sh": ""})
    assert project(*command, "a").code == 0
