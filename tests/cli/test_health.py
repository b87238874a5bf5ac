"""`health --all`, and reports of any size."""

import json
import time

from registry.core.step import MAX_CHECK_NAME_LENGTH
from registry.runner import health
from registry.runner.checks import MAX_DETAIL_LENGTH
from registry.server.verdicts.routes import MAX_CHECKS_BYTES
from tests.support.projects import CHECK, Project
from tests.support.registries import HELLO, reasons


def test_all_checks_every_approved_name_whatever_happens_to_one(sqlite_registry, cli, tmp_path):
    project = Project(sqlite_registry, None, cli, tmp_path)
    failing, _ = project.add("a-failing", CHECK.replace("3", "4"))
    project.add("b-needy", '[needs]\ncommands = ["no-such-tool"]\n' + CHECK)
    edited, _ = project.add("c-edited", CHECK, language="node")
    leaves_mark = {"s.sh": f"echo unapproved >> '{tmp_path}/ran.txt'"}
    project.add("c-edited", CHECK, files=leaves_mark, approve=False)
    project.add("d-unapproved", CHECK, files=leaves_mark, approve=False)
    project.add("e-plain")

    done = project("health", "--all", "--json")
    found = [(item["health"], item.get("reason")) for item in done.json["items"]]
    assert (done.code, project.ran) == (1, [])
    assert found == [
        ("failing", None),
        ("skipped", "needs_missing"),
        ("healthy", None),
        ("undeclared", None),
    ]
    assert reasons(sqlite_registry, failing)[0] == "health_failing"
    assert reasons(sqlite_registry, f"{edited}@approved")[0] == "ok"

    sqlite_registry.revoke(failing)
    done = project("health", "--all")
    assert (done.code, done.out.splitlines()[-1]) == (0, "1 healthy, 2 skipped, 1 undeclared.")
    assert "no-such-tool" in done.out
    assert project("health", "--all", "--json", REGISTRY_PIN="").json["code"] == "no_pin"


def test_the_largest_report_is_taken(sqlite_registry):
    digest = sqlite_registry.publish("hello", HELLO)
    check = {
        "name": "\U0001f9ea" * MAX_CHECK_NAME_LENGTH,
        "passed": False,
        "proven": False,
        "cause": "neuter_breaks_script",
        "detail": "\udcff" + "\U0001f9ea" * (MAX_DETAIL_LENGTH - 1),
    }
    assert (
        200 * len(json.dumps(check, ensure_ascii=False).encode(errors="replace")) > MAX_CHECKS_BYTES
    )
    result = health.LocalHealth(digest, "here", "failing", [check] * 200, time.time())
    with sqlite_registry.session() as session:
        assert health.report(session, result).unreported is None
        (stored,) = session.remote.get("/v1/health", ref="hello")["items"]
    assert [each["cause"] for each in stored["checks"]] == ["neuter_breaks_script"] * 200


def test_a_folder_that_is_read_as_a_name_gets_a_hint(cli, tmp_path):
    for folder in ("steps/one", "My Step"):
        (tmp_path / folder).mkdir(parents=True)
        assert cli("health", folder, "--json").json["next"].endswith(f"health ./{folder}")
    assert "./" not in cli("health", "absent", "--json").json["next"]
