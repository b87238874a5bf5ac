import io
import shutil
import zipfile

from registry.sdk.publishing.publish import read_path
from tests.support.databases import free_port
from tests.support.skill_trees import skill_doc, write_files

# Joined here, so that no scanner takes this file for a leak.
SECRET = "ghp_" + "q7Zk2LmX9vB4nR8tY1wC5dF3gH6jP0sA2eU9"


def post(http, files, **query):
    listed = [{"path": path, "text": text} for path, text in files.items()]
    return http.post("/v1/versions", params=query, json={"name": "x", "files": listed})


def test_archives_give_the_folders_digest(http, tmp_path):
    files = {"SKILL.md": skill_doc("x"), "bin/go.sh": "#!/bin/sh\n", "__pycache__/a.pyc": ""}
    folder = write_files(tmp_path / "x", files)
    archives = [
        shutil.make_archive(tmp_path / f"{kind}-{len(str(top))}", kind, top, base)
        for kind in ("gztar", "zip")
        for top, base in ((folder, "."), (tmp_path, "x"))
    ]
    with zipfile.ZipFile(archives[-1], "a") as finder:
        finder.writestr("__MACOSX/x/._SKILL.md", b"\0\5\26\7")
    for archive in archives:
        with io.FileIO(archive) as file:
            answer = http.post("/v1/versions?name=x", content=file.readall()).json()
        assert answer["digest"] == read_path(folder).bundle.digest


def test_an_archive_sent_as_a_form_gets_the_fix(http):
    answer = http.post("/v1/versions?name=x", files={"file": b"\x1f\x8b\x08"})
    assert (answer.status_code, "--data-binary" in answer.json()["next"]) == (400, True)


def test_the_server_stops_a_secret_unless_it_is_a_false_alarm(http):
    files = {"env.sh": f"\nTOKEN={SECRET}\n"}
    answer = post(http, files)
    (finding,) = answer.json()["findings"]
    assert (answer.json()["code"], finding["path"], finding["line"]) == (
        "secret_found",
        "env.sh",
        2,
    )
    assert SECRET not in answer.text
    assert http.get("/v1/scripts").json()["items"] == []
    assert post(http, files, allow_secret=finding["id"]).status_code == 201


def test_the_client_stops_a_secret_before_it_connects(cli, tmp_path):
    env = {"REGISTRY_URL": f"http://localhost:{free_port()}", "REGISTRY_TOKEN": "unused"}
    done = cli("publish", write_files(tmp_path / "x", {"a.md": SECRET}), "--json", env=env)
    assert (done.code, done.json["code"]) == (64, "secret_found")


def test_front_matter_and_a_crlf_shebang_only_warn(http):
    answer = post(http, {"SKILL.md": "---\nname: a: b\n---\n", "go.sh": "#!/bin/sh\r\n"})
    shebang, matter = answer.json()["warnings"]
    assert (answer.status_code, "not valid YAML" in matter, "CRLF" in shebang) == (201, True, True)
