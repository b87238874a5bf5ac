"""Cohorts, intents and records, each written once, on both databases."""

from concurrent.futures import ThreadPoolExecutor

from registry.content.schemas.trial import json_digest
from registry.server.bench.store import count_records
from tests.support.registries import http_client

COHORT = {
    "protocol": 1,
    "name": "team/parsers",
    "arms": ["a", "b"],
    "baseline": "a",
    "cases": {"é" * 200: "", "two": "kind"},
    "repeats": 1,
    "seed": 0,
    "weights": {"correctness": 1.0},
    "measure": "correctness",
    "notes": [],
    "frozen": {"prompt": "a\0b"},
    "reported_models": {},
}
DIGEST = json_digest(COHORT)
ROUTE = f"/v1/cohorts/{DIGEST}"
WHICH = {"case": "é" * 200, "arm": "a", "repeat": 1, "attempt": 1}
INTENT = WHICH | {"id": "1" * 32, "runner": "ada@desk", "seconds": 1000}
RECORD = WHICH | {"protocol": 1, "cohort": DIGEST, "outcome": "passed", "detail": "a\0b"}


def answer(response):
    return response.status_code, response.json().get("code")


def test_each_is_written_once_and_a_record_that_differs_is_kept_beside_the_first(registry, http):
    assert [http.post("/v1/cohorts", json=COHORT).status_code for _ in "12"] == [201, 200]
    assert http.get(ROUTE).json()["body"] == COHORT
    assert answer(http.post(f"{ROUTE}/records", json=RECORD)) == (409, "no_intent")
    assert [http.post(f"{ROUTE}/intents", json=INTENT).status_code for _ in "12"] == [201, 200]
    rival = INTENT | {"id": "2" * 32}
    assert answer(http.post(f"{ROUTE}/intents", json=rival)) == (409, "attempt_taken")
    assert [http.post(f"{ROUTE}/records", json=RECORD).status_code for _ in "12"] == [201, 200]
    other = RECORD | {"outcome": "incorrect"}
    assert answer(http.post(f"{ROUTE}/records", json=other)) == (409, "record_conflict")

    (row,) = http.get(f"{ROUTE}/attempts").json()["items"]
    assert http.get(f"{ROUTE}/attempts/{row['key']}").json() == row
    assert (row["record"]["outcome"], row["conflicting"]["outcome"]) == ("passed", "incorrect")
    assert (row["intent"]["id"], row["deliveries"], row["overdue"]) == ("1" * 32, 2, False)

    for lost in ({"attempt": 2}, {"arm": "b"}):
        http.post(f"{ROUTE}/intents", json=INTENT | lost).raise_for_status()
    with registry.context.read() as tx:
        assert count_records(tx.db, DIGEST) == 2
    first = http.get(f"{ROUTE}/attempts", params={"limit": 2}).json()
    rest = http.get(f"{ROUTE}/attempts", params={"cursor": first["next_cursor"]}).json()
    assert (len(first["items"]), len(rest["items"])) == (2, 1)


def test_of_writers_at_once_only_one_is_first(http):
    http.post("/v1/cohorts", json=COHORT).raise_for_status()

    def statuses(path, bodies):
        with ThreadPoolExecutor(len(bodies)) as pool:
            sent = pool.map(lambda body: http.post(ROUTE + path, json=body), bodies)
            return sorted(each.status_code for each in sent)

    assert statuses("/intents", [INTENT | {"id": n * 32} for n in "1234"]) == [201, 409, 409, 409]
    records = [RECORD, RECORD | {"outcome": "timeout"}] * 3
    assert statuses("/records", records) == [200, 200, 201, 409, 409, 409]
    assert [row["deliveries"] for row in http.get(f"{ROUTE}/attempts").json()["items"]] == [3]


def test_what_is_not_allowed_or_not_planned_is_refused_and_stores_nothing(registry, http):
    assert answer(http.post(f"{ROUTE}/intents", json=INTENT)) == (404, "unknown")
    http.post("/v1/cohorts", json=COHORT).raise_for_status()
    writes = {"/v1/cohorts": COHORT, f"{ROUTE}/intents": INTENT, f"{ROUTE}/records": RECORD}
    tokens = {
        "missing_scope": registry.create_token("read", "publish"),
        "outside_prefix": registry.create_token("report", prefix="other"),
    }
    for code, token in tokens.items():
        with http_client(registry, token) as client:
            for path, body in writes.items():
                assert answer(client.post(path, json=body)) == (403, code)
    for stray in ({"case": "three"}, {"arm": "c"}, {"repeat": 2}):
        assert answer(http.post(f"{ROUTE}/intents", json=INTENT | stray)) == (
            400,
            "unplanned_trial",
        )
    for bad in ({"outcome": "fine"}, {"cohort": "sha256:" + "0" * 64}, {"output": "42"}):
        assert answer(http.post(f"{ROUTE}/records", json=RECORD | bad)) == (400, "bad_trial")
    assert http.post("/v1/cohorts", json=COHORT | {"baseline": "c"}).status_code in (400, 422)
    assert http.get(f"{ROUTE}/attempts").json()["items"] == []
    assert len(http.get("/v1/cohorts", params={"name": "team/parsers"}).json()["items"]) == 1
