"""A graph's run is stored once, and its page shows it as text."""

from registry.content.schemas.trace import read_trace, stored_form, summary
from tests.support.registries import http_client

ATTEMPT = {
    "node": "ask",
    "kind": "model",
    "started": 0,
    "outcome": "timeout",
    "code": "timed_out",
    "detail": "<script>\0",
    "seconds": {"model_wait": 3, "routing": 1},
    "role": "writer",
    "step": None,
    "receipt": None,
    "model": None,
    "usage": None,
    "commands": [],
    "edits": [],
}
RUN = {
    "id": "run-00001",
    "name": "team/notes",
    "graph": "sha256:" + "0" * 64,
    "reference": None,
    "started_at": "2026-01-02T03:04:05Z",
    "revision": 0,
    "outcome": "timeout",
    "code": "x",
    "detail": "<script>\0",
    "digests": {},
    "taken": [],
    "unmetered": [],
    "notes": [],
    "nodes": [{"name": "ask", "kind": "model", "effect": False}],
    "routes": [
        {"source": "ask", "to": "ask", "label": "<script>"},
        {"source": "ask", "to": "end", "label": ""},
    ],
    "attempts": [ATTEMPT],
}
RESUMED = RUN | {"revision": 1, "outcome": "succeeded", "taken": [1], "attempts": [ATTEMPT] * 2}


def test_a_run_is_one_row_that_only_a_resume_adds_to(http):
    for body, status in [
        (RUN, 201),
        (RUN, 200),
        (RUN | {"outcome": "succeeded"}, 409),
        (RESUMED | {"attempts": []}, 409),
        (RESUMED | {"graph": "sha256:" + "1" * 64}, 409),
        (RESUMED, 201),
        (RESUMED, 200),
        (RUN, 409),
        (RESUMED | {"revision": 2}, 409),
    ]:
        assert http.post("/v1/runs", json=body).status_code == status, body
    assert [run["seconds"] for run in http.get("/v1/runs").json()["items"]] == [8]
    stored = http.get("/v1/runs/run-00001").json()
    assert {key: stored[key] for key in RUN} == RESUMED
    assert http.get("/v1/runs/%00").status_code == 404


def test_what_is_refused_is_not_stored(sqlite_registry):
    token = sqlite_registry.create_token
    for secret, changes, code in [
        (token("publish"), {}, "missing_scope"),
        (None, {"taken": [2]}, "bad_input"),
        (None, {"new": 1}, "bad_input"),
        (None, {"attempts": [ATTEMPT | {"new": 1}]}, "bad_input"),
        (None, {"nodes": [RUN["nodes"][0] | {"new": 1}]}, "bad_input"),
        (None, {"attempts": [ATTEMPT | {"started": -1}]}, "bad_input"),
        (None, {"notes": ["x" * 2001]}, "bad_input"),
        (None, {"started_at": "soon"}, "bad_time"),
        (None, {"routes": [{"source": "ask", "to": "gone", "label": ""}]}, "bad_input"),
    ]:
        with http_client(sqlite_registry, secret) as http:
            answer = http.post("/v1/runs", json=RUN | changes)
            assert answer.json()["code"] == code
            assert http.get("/v1/runs").json()["items"] == []


def test_outside_its_prefix_a_token_stores_its_own_runs_and_adds_to_no_other(sqlite_registry):
    own = {"id": "run-00002"}
    with http_client(sqlite_registry) as http:
        http.post("/v1/runs", json=RUN)
    token = sqlite_registry.create_token("report", prefix="other")
    with http_client(sqlite_registry, token) as http:
        assert [http.post("/v1/runs", json=b | own).status_code for b in (RUN, RESUMED)] == [
            201
        ] * 2
        assert http.post("/v1/runs", json=RESUMED).json()["code"] == "outside_prefix"
        assert http.get("/v1/runs/run-00001").json()["revision"] == RUN["revision"]


def test_the_page_draws_the_route_and_the_timeline(sqlite_registry, sqlite_pages):
    assert "No runs" in sqlite_pages.get("/runs").text
    with http_client(sqlite_registry) as http:
        http.post("/v1/runs", json=RESUMED)
    assert 'href="/runs/run-00001"' in sqlite_pages.get("/runs").text
    page = sqlite_pages.get("/runs/run-00001").text
    assert "The route taken: ask, end" in page
    assert (page.count("arrow taken"), page.count("arrow untaken")) == (1, 1)
    assert 'class="model_wait" x="50.0" width="37.5"' in page
    assert "time: 0%, calls: 0%, cost: unknown" in page
    assert "<code>timed_out</code>" in page
    assert "<script>" not in page
    assert sqlite_pages.get("/runs/run-00002").status_code == 404


def test_a_small_cost_is_not_shown_as_nothing(sqlite_registry, sqlite_pages):
    usage = {"input_tokens": 100, "cached_tokens": 0, "output_tokens": 10, "cost": 0.000014}
    run = RUN | {"attempts": [ATTEMPT | {"usage": usage}]}
    with http_client(sqlite_registry) as http:
        http.post("/v1/runs", json=run)
    assert sqlite_pages.get("/runs/run-00001").text.count("$0.000014<") == 2
    assert summary(read_trace(run))["Cost"] == "$0.000014"


def test_a_trace_from_a_later_server_is_read_without_its_new_fields():
    later = RUN | {"new": 1, "attempts": [ATTEMPT | {"new": 1}]}
    assert stored_form(read_trace(later)) == RUN
