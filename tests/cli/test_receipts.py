"""`registry receipts` says which machines have a version, and which ran it."""

import pytest

from registry.client import outbox
from tests.support.projects import CHECK


@pytest.fixture(autouse=True)
def long_timeout(monkeypatch):
    monkeypatch.setattr(outbox, "SEND_TIMEOUT", (60, 60))


def outcomes(project, *words):
    return [item["outcome"] for item in project("receipts", *words, "--json").json["items"]]


def test_a_prefix_hides_no_use_and_only_a_run_counts_as_one(project):
    name, exact = project.add(toml=CHECK)
    digest, hook = exact.partition("@")[2], ("hook", "pre-commit", f"{name}=copy")
    token = {"REGISTRY_TOKEN": project.registry.create_token("report", prefix="proposals")}
    assert project("install", name, "--to", "copy", **token)[::2] == (0, "")
    assert (project(*hook, **token).code, project("run", name, **token).code) == (0, 0)
    (project.folder / "copy/s.sh").write_text("edited")
    assert project(*hook, **token).code == 1

    for subject in (name, exact, f"{name}@approved", digest, digest.upper(), digest[7:19]):
        assert outcomes(project, subject) == ["blocked", "succeeded", "allowed", "installed"]
    (machine,) = project("receipts", digest, "--json").json["machines"]
    assert machine["last"].keys() == {"installed", "allowed", "ran", "blocked"}
    printed = project("receipts", digest, "--caller", outbox.local_caller(), "--since=1h").out
    assert all(each in printed for each in ("LAST RAN", "blocked (differs)", "pre-commit"))
    with project.registry.session() as session:
        assert [use["runs"] for use in session.api.impact([exact])["uses"]] == [1]
        assert session.api.check(name)["health"] == "unknown"
    for narrower in ("--caller=other@box", "--since=2999-01-01"):
        assert outcomes(project, digest, narrower) == []


def test_of_a_repeated_hook_only_the_latest_waits(project):
    name, _ = project.add()
    assert project("install", name, "--to", "copy").code == 0
    assert project("run", name, "--offline").code == 0
    for _ in range(3):
        assert project("hook", "pre-commit", f"{name}=copy", "--offline").code == 0
    assert project("fetch", name).code == 0
    assert sorted(outcomes(project, name)) == ["allowed", "installed", "succeeded"]


def test_a_mistake_is_not_an_empty_answer(project):
    waiting, _ = project.add(approve=False)
    for word, code in {
        "sha256:12ab": "bad_digest",
        "sha256:12ab34cd56ef": "unknown",
        "12ab34cd56ef": "unknown",
        "no/such-name": "unknown",
        "--since=yesterday": "bad_time",
        "--limit=0": "bad_usage",
        f"{waiting}@approved": "unknown",
    }.items():
        assert project("receipts", word, "--json").json["code"] == code
