import html
import re
from dataclasses import asdict

import pytest

from registry.lab.bench.results.report import build_report
from registry.server.bench import store
from tests.support.evidence import make_export, store_cohort, store_trial
from tests.support.pages import page_client
from tests.support.registries import http_client

SCORES = {"old": [0, 0.1, 0.3], "<i>new</i>": [1, 1, "provider_error"]}


def words_of(answer):
    assert answer.status_code == 200
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", answer.text)).split())


def send(client, evidence, **changes):
    report = asdict(build_report(evidence)) | changes
    return client.post(f"/v1/cohorts/{evidence.plan.cohort}/report", json={"report": report})


@pytest.fixture
def admin(sqlite_registry):
    with http_client(sqlite_registry) as client:
        yield client


def test_a_page_says_who_computed_its_report_and_what_has_arrived_since(registry, http, pages):
    assert "No cohorts here" in words_of(pages.get("/benchmarks"))
    evidence = store_cohort(http, make_export(SCORES, cases={"c0": "a_b", "c1": "", "c2": ""}))
    path = f"/benchmarks/{evidence.plan.cohort}"
    assert "No report yet The cohort has 6 records" in words_of(pages.get(path))

    with http_client(registry, registry.create_token("report")) as reporter:
        sender = send(reporter, evidence).raise_for_status().json()["computed_by"]
    page = pages.get(path)
    assert f"Computed by {sender} " in words_of(page)
    for words in (
        "None has arrived since",
        "1 provider error",
        "7.50 s",
        "43 ms",
        "<i>new</i> against old",
    ):
        assert words in words_of(page)
    assert "<i>" not in page.text
    assert "<td>a_b</td>" in page.text
    assert 'href="/runs/run-old-2-1"' in page.text
    assert re.search(r'<circle cx="94\.\d%"', page.text)

    late = evidence.trials[-1]._replace(attempt=2, drift=("the model map",))
    store_trial(http, late)
    assert "Out of date. 1 record arrived since" in words_of(pages.get(path))
    assert "Out of date" in words_of(pages.get("/benchmarks"))

    send(http, evidence._replace(trials=(*evidence.trials, late))).raise_for_status()
    assert send(http, evidence).json()["code"] == "report_outdated"
    words = words_of(pages.get(path))
    assert "Drift: the model map" in words
    assert not [each for each in ("Out of date", "7.50 s", "43 ms", "$") if each in words]
    assert "Invalid" in words_of(pages.get("/benchmarks"))


def test_a_report_is_refused_and_not_stored(sqlite_registry, admin, sqlite_pages):
    evidence = store_cohort(admin, make_export(SCORES))
    for code, token in {
        "missing_scope": sqlite_registry.create_token("read", "publish"),
        "outside_prefix": sqlite_registry.create_token("report", prefix="other"),
    }.items():
        with http_client(sqlite_registry, token) as client:
            assert send(client, evidence).json()["code"] == code
    for code, change in [
        ("bad_report", {"cohort": "sha256:other"}),
        ("bad_report", {"records": 7}),
        ("bad_input", {"weights": {"cost": "NaN"}}),
        ("bad_input", {"grid": [{"case": "c0"}]}),
    ]:
        assert send(admin, evidence, **change).json()["code"] == code
    path, absent = f"/benchmarks/{evidence.plan.cohort}", "sha256:" + "0" * 64
    assert "No report yet" in words_of(sqlite_pages.get(path))
    assert send(admin, make_export(SCORES, cohort=absent)).status_code == 404
    assert sqlite_pages.get(f"/benchmarks/{absent}").status_code == 404
    with page_client(sqlite_registry) as stranger:
        assert stranger.get(path).headers["location"].startswith("/sign-in")

    # Parts that do not fit one another are the sender's mistake, and still make a page.
    arms = [{"name": "x\0", "outcomes": {'"': -1}, "scored": 0, "unscored": 0, "pass_rate": 1e308}]
    send(admin, evidence, arms=arms, measure="other").raise_for_status()
    assert "Missing" in words_of(sqlite_pages.get(path))


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_arms_come_first_and_reuse_is_labelled_as_descriptive(http, pages):
    def reusing(trial):
        return trial._replace(steps_used=("<b>step",)) if trial.arm != "old" else trial

    evidence = store_cohort(http, make_export(SCORES, each=reusing))
    send(http, evidence).raise_for_status()
    words = words_of(pages.get(f"/benchmarks/{evidence.plan.cohort}"))
    parts = ("$0.3210", "ran a step in 2 of 2 trials", "<b>step (2)", "descriptive", "Holm p")
    assert sorted(parts, key=words.index) == list(parts)


def test_a_cohorts_cases_are_read_once_for_all_of_its_intents(admin, monkeypatch):
    reads, find = [], store.find_cohort
    monkeypatch.setattr(store, "find_cohort", lambda *args: reads.append(1) or find(*args))
    store_cohort(admin, make_export(SCORES))
    assert len(reads) == 1
