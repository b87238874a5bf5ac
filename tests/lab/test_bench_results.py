import json
import re
from pathlib import Path

import pytest

from registry.lab.bench.cases import read_cases
from tests.support.evidence import make_export, store_cohort
from tests.support.pages import signed_in_client
from tests.support.registries import http_client

DOCS = (Path(__file__).parents[2] / "docs/lab/comparing.md").read_text()
RESULTS, SHOWN, TASK = (
    re.search(rf"```{kind}\n(.*?)```", DOCS, re.DOTALL)[1] for kind in ("csv", "console", "yaml")
)


def test_the_documented_comparison_and_task(cli, saved):
    saved("results.csv", RESULTS)
    command, _, shown = SHOWN.partition("\n")
    done = cli(*command.split()[2:])
    assert done.code == 0
    assert done.out.startswith(shown)
    assert read_cases(saved("task.yaml", TASK))[0].task.timeout_seconds == 600


@pytest.mark.parametrize(
    ("text", "code", "conclusion"),
    [
        (RESULTS, 1, "worse"),
        (RESULTS.replace("0.90", "0.10"), 0, "inconclusive"),
        (RESULTS + "lone,old,1\n", 1, "invalid"),
    ],
)
def test_compare_exits_1_for_worse_or_invalid(cli, saved, text, code, conclusion):
    path = saved("results.csv", text)
    done = cli("bench", "compare", path, "--baseline", "new", "--candidate", "old", "--json")
    assert (done.code, done.json["conclusion"], done.json["frozen"]) == (code, conclusion, False)
    assert {"cases", "lift", "ci_low", "ci_high", "p_value", "sign_p_value"} <= set(done.json)
    assert done.json["notes"]


def test_an_export_gives_the_same_report_with_no_registry(cli, sqlite_registry):
    scores = {
        "old": [(0, 0.2), (0.1, "timeout"), (0, 0)],
        "new": [(1, 1), (1, 0.7), (1, "unknown")],
    }
    with http_client(sqlite_registry) as client:
        digest = store_cohort(client, make_export(scores)).plan.cohort
    env = sqlite_registry.env
    for form in ([], ["--format", "markdown"], ["--format", "csv"], ["--json"]):
        served = cli("bench", "report", digest, "--export", "out.json", *form, env=env)
        alone = cli("bench", "report", "out.json", *form)
        assert (served.code, alone.code, alone.out, alone.err) == (0, 0, served.out, "")
    assert alone.json["comparisons"][0]["conclusion"] == "better"
    with signed_in_client(sqlite_registry, sqlite_registry.key) as pages:
        assert "new is better than old" in pages.get(served.err.split()[-1]).text

    reader = env | {"REGISTRY_TOKEN": sqlite_registry.create_token("read")}
    done = cli("bench", "report", digest, "--json", env=reader)
    assert (done.code, done.out) == (0, alone.out)
    assert "page was not updated (missing_scope)" in done.err

    export = json.loads(Path("out.json").read_text())
    export["trials"].pop()
    Path("out.json").write_text(json.dumps(export))
    done = cli("bench", "report", "out.json")
    assert (done.code, done.out.partition(":")[0]) == (1, "invalid")


@pytest.mark.parametrize("plan", [{"baseline": "x"}, {"cases": {}}, {"repeats": 10**9}, None])
def test_a_damaged_export_is_refused(cli, saved, plan):
    export = make_export({"old": [1], "new": [1]}).to_json()
    text = json.dumps(export | {"plan": export["plan"] | plan}) if plan else RESULTS
    done = cli("bench", "report", saved("export.json", text), "--json")
    assert (done.code, done.json["code"]) == (64, "bad_export")


def test_an_export_replaces_only_an_export(cli, saved):
    export = saved("export.json", json.dumps(make_export({"old": [(0,)], "new": [(1,)]}).to_json()))
    cases = saved("cases.json", '[{"id": 1, "input": "A week of work"}]')
    before = cases.read_bytes()
    assert cli("bench", "report", export, "--export", cases, "--json").json["code"] == "exists"
    assert cases.read_bytes() == before
    Path("link.json").symlink_to(empty := saved("empty.json", ""))
    for _ in range(2):
        assert cli("bench", "report", export, "--export", "link.json").code == 0
    assert json.loads(empty.read_text()) == json.loads(export.read_text())
