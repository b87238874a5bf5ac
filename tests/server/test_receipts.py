"""The server stores each receipt once, for tokens that may report."""

import itertools
import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from registry.content.schemas.receipt import COPY_OUTCOMES
from registry.core.times import DAY, format_time
from registry.server.auth.tokens import OPERATOR
from registry.server.log import revocations
from registry.server.runs import history
from registry.server.runs import services as runs_services
from tests.support.registries import HELLO, http_client


def receipt(number, days_ago=0, **fields):
    started_at = format_time(time.time() - days_ago * DAY)
    usual = {"name": "team/a", "caller": "ci@box", "outcome": "succeeded", "started_at": started_at}
    return {"id": f"{number:032}", **usual, **fields}


def listed(http, **query):
    return [int(item["id"]) for item in http.get("/v1/receipts", params=query).json()["items"]]


def changes(registry):
    with registry.context.read() as tx:
        return tx.state.changes


def test_a_receipt_is_stored_once_and_moves_no_counter(registry, http):
    first, before = receipt(1, seconds={"lookup": 1}), changes(registry)
    with ThreadPoolExecutor(4) as pool:
        codes = pool.map(lambda _: http.post("/v1/receipts", json=first).status_code, range(4))
    assert sorted(codes) == [200, 200, 200, 201]
    other = http.post("/v1/receipts", json=first | {"outcome": "failed"})
    assert (other.status_code, other.json()["code"]) == (409, "conflict")

    items = [receipt(3), first, first | {"caller": "x"}, {}, receipt(2, name="b")]
    results = http.post("/v1/receipts/batch", json={"items": items}).json()["results"]
    assert results == ["stored", "duplicate", "conflict", "bad_input", "stored"]
    assert (listed(http), listed(http, name="TEAM/a")) == ([3, 2, 1], [3, 1])
    cursor = http.get("/v1/receipts?limit=2").json()["next_cursor"]
    (stored,) = http.get("/v1/receipts", params={"cursor": cursor}).json()["items"]
    assert (stored["outcome"], stored["caller"], changes(registry)) == (
        "succeeded",
        "ci@box",
        before,
    )

    for bad in (
        {"caller": "a\0b"},
        {"started_at": "soon"},
        {"name": "a\n"},
        {"seconds": {"lookup": -1}},
        {"head_seq": 10**30},
        {"reported_by": "someone else"},
    ):
        assert http.post("/v1/receipts", json=receipt(9) | bad).status_code in (400, 422)
        batch = http.post("/v1/receipts/batch", json={"items": [receipt(9) | bad]})
        assert batch.json()["results"] == ["bad_input"]
    assert listed(http) == [3, 2, 1]


@pytest.mark.parametrize(
    "repeated", ['"caller" : "x", ', '"seconds": {"lookup": 1, "lookup": 2}, ']
)
def test_a_repeated_key_is_refused_however_warm_the_server_is(sqlite_registry, repeated):
    text = "{" + repeated + json.dumps(receipt(9))[1:]
    with http_client(sqlite_registry) as http:
        for number in (1, 2):
            assert http.post("/v1/receipts", json=receipt(number)).status_code == 201
        for path, body in (("", text), ("/batch", f'{{"items": [{text}]}}')):
            assert "given twice" in http.post(f"/v1/receipts{path}", content=body).json()["detail"]
        assert listed(http) == [2, 1]


def test_it_takes_the_report_scope_whatever_the_prefix(sqlite_registry):
    both = {"items": [receipt(1), receipt(2, name="teammate")]}
    with http_client(sqlite_registry, sqlite_registry.create_token("publish")) as http:
        assert http.post("/v1/receipts", json=receipt(1)).json()["code"] == "missing_scope"
        assert http.post("/v1/receipts/batch", json=both).json()["code"] == "missing_scope"
    with http_client(
        sqlite_registry, sqlite_registry.create_token("report", prefix="team")
    ) as http:
        assert http.post("/v1/receipts", json=receipt(3, name="teammate")).status_code == 201
        results = http.post("/v1/receipts/batch", json=both).json()["results"]
        assert (results, listed(http)) == (["stored", "stored"], [2, 1, 3])


def test_recent_runs_and_uses_go_by_when_they_started(registry, http):
    digest = registry.publish("team/a", HELLO)
    items = [
        receipt(1, 1, digest=digest, seconds={"lookup": 1, "startup": 2, "execution": 4}),
        receipt(2, 40, digest=digest),
        receipt(3, 2, digest=digest, outcome="refused"),
        receipt(4, 3, digest="sha256:" + "0" * 64),
        receipt(5, -400, digest=digest),
        *(receipt(6 + n, digest=digest, outcome=each) for n, each in enumerate(COPY_OUTCOMES)),
    ]
    http.post("/v1/receipts/batch", json={"items": items})
    runs = runs_services.recent_runs(registry.context, "team/a")
    assert ([int(run.id) for run in runs], runs[1].overhead) == ([5, 1, 3, 4, 2], 3)
    (use,) = revocations.read_impact(registry.context, OPERATOR, [digest]).uses
    assert (use.runs, use.reported_by, use.last_at <= time.time()) == (2, "token admin", True)


def test_a_search_finds_what_reading_every_receipt_would(registry, http, monkeypatch):
    rng, one, other = random.Random(1), "sha256:" + "1" * 64, "sha256:" + "2" * 64
    long = "".join(chr(rng.randrange(0x20000, 0x2A000)) for _ in range(1000))
    choices = {
        "name": ["a", "b"],
        "digest": [one, other, None],
        "caller": ["x@1", "y@2", long],
        "outcome": ["succeeded", "failed", "refused", *COPY_OUTCOMES],
    }
    ages = rng.sample(range(1, 1000), 100)
    items = [receipt(age, age, **{k: rng.choice(v) for k, v in choices.items()}) for age in ages]
    assert {*http.post("/v1/receipts/batch", json={"items": items}).json()["results"]} == {"stored"}
    items.sort(key=lambda item: item["id"])
    for name, digest, caller, count in itertools.product(
        [None, "a"], [None, one], [None, "x@1", long], [100, 30]
    ):
        equal = {k: v for k, v in {"name": name, "digest": digest, "caller": caller}.items() if v}
        matching = [item for item in items[:count] if equal.items() <= item.items()]
        query = equal | {"since": items[count - 1]["started_at"], "limit": 7}
        found = http.get("/v1/receipts/search", params=query).json()
        assert [item["id"] for item in found["items"]] == [item["id"] for item in matching[:7]]
        assert (found["more"], found["more_machines"]) == (len(matching) > 7, False)
        last = {}
        for item in reversed(matching):
            outcome = "ran" if item["outcome"] in ("succeeded", "failed") else item["outcome"]
            key = item["name"], item["digest"], item["caller"][:400]
            last.setdefault(key, {})[outcome] = item["started_at"]
        assert {(m["name"], m["digest"], m["caller"]): m["last"] for m in found["machines"]} == last
    monkeypatch.setattr(history, "MAX_ROWS", 3)
    assert http.get("/v1/receipts/search").json()["more_machines"]
    for bad in ({"digest": "x"}, {"caller": "\0"}, {"since": "soon"}, {"name": "?"}):
        assert http.get("/v1/receipts/search", params=bad).status_code in (400, 422)


def test_the_runs_page_shows_the_hosts_that_were_reached(registry, pages):
    with http_client(registry) as http:
        http.post("/v1/receipts", json=receipt(1, hosts=["a.test:443", "<b>:1"]))
    assert "reached a.test:443, &lt;b&gt;:1" in pages.get("/runs").text
