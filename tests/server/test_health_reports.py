"""A reported result counts only under the reporter's prefix, and only if its date can be true."""

import time

from registry.core.times import DAY
from tests.support.registries import CHECKED, http_client


def report(http, digest, health):
    body = {"digest": digest, "fingerprint": "box", "health": health}
    http.post("/v1/health", json=body).raise_for_status()


def reason(http, name):
    return http.get("/v1/check", params={"ref": name}).json()["reason"]


def twins(registry):
    """Approve the same bytes under two prefixes."""
    registry.publish("staging/x", CHECKED)
    digest = registry.publish("live/x", CHECKED)
    registry.approve("staging/x", "live/x")
    return digest


def test_a_limited_token_changes_no_health_outside_its_prefix(registry, http):
    digest = twins(registry)
    report(http, digest, "healthy")
    with http_client(registry, registry.create_token("report", prefix="staging")) as staging:
        report(staging, digest, "failing")
        assert (reason(http, "staging/x"), reason(http, "live/x")) == ("health_failing", "ok")
        report(http, digest, "failing")
        report(staging, digest, "healthy")
        assert (reason(http, "staging/x"), reason(http, "live/x")) == ("ok", "health_failing")


def test_a_copy_elsewhere_neither_blocks_a_revocation_by_digest_nor_shares_it(registry, http):
    digest = twins(registry)
    report(http, digest, "healthy")
    refusal = {"refs": [digest], "reason": "a bug"}
    with http_client(registry, registry.create_token("revoke", prefix="other")) as stranger:
        assert stranger.post("/v1/refusals", json=refusal).json()["code"] == "outside_prefix"
    assert reason(http, "live/x") == "ok"
    with http_client(registry, registry.create_token("revoke", prefix="live")) as owner:
        assert owner.post("/v1/refusals", json=refusal).status_code == 201
    assert (reason(http, "staging/x"), reason(http, "live/x")) == ("ok", "revoked")


def test_a_result_dated_by_a_wrong_clock_hides_no_failure(registry, http, monkeypatch):
    digest, real = twins(registry), time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: real() + 30 * DAY)
        report(http, digest, "healthy")
    assert http.get("/v1/check?ref=live/x").json()["health"] == "unknown"
    report(http, digest, "failing")
    assert reason(http, "live/x") == "health_failing"
