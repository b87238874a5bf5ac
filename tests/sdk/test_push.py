import time

from registry.core.signatures import LOG_NAMESPACE
from registry.core.statements import Approve, LogEntry, Pair, Refuse, Signer
from registry.sdk import recovery
from registry.server.log import stored_entries as history
from registry.testing.keys import SoftwareKey
from tests.support.registries import EDITED, HELLO, head_seq, http_client

BOTH_OK = ("ok", "ok")


def test_push_repairs_an_older_backup_and_no_revoked_approval_comes_back(site, monkeypatch):
    for name in ("revoked", "moved", "steady", "waiting"):
        site.registry.publish(name, HELLO)
    site.registry.approve("revoked", "moved", "steady")
    revoker, reader = site.registry.create_token("revoke"), site.registry.create_token("read")
    file, old_head = site.back_up(), site.status()["head"]
    newer = site.registry.publish("moved", EDITED)
    site.registry.approve("moved")
    site.registry.revoke("revoked")
    assert site.reasons("moved") == BOTH_OK
    head = site.status()["head"]

    site.restore(file)
    assert site.reasons("revoked") == ("restore_unconfirmed", "log_rollback")
    assert site.reasons("revoked", runner="new") == ("restore_unconfirmed",) * 2
    assert (
        site.cli("revoke", "steady", "--reason=x", "--json").json["code"] == "restore_unconfirmed"
    )
    assert site.cli("log", "verify", "--json").json["code"] == "log_rollback"
    assert site.cli("log", "confirm", old_head["hash"], "--json").json["code"] == "log_rollback"
    assert site.cli("log", "push", "--json", token=reader).json["code"] == "missing_scope"
    assert site.status()["head"] == old_head

    monkeypatch.setattr(recovery, "_BATCH_ENTRIES", 1)
    pushed = {"added": 2, "head": head, "restored": True, "missing": [f"moved@{newer}"]}
    assert site.cli("log", "push", "--json", token=revoker).json == pushed
    assert site.cli("log", "push", "--json", token=revoker).json == pushed | {"added": 0}
    assert site.cli("log", "confirm", old_head["hash"], "--json").json["code"] == "head_moved"
    refused = site.cli("log", "confirm", head["hash"], "--json", token=revoker)
    assert refused.json["code"] == "missing_scope"
    assert site.reasons("steady") == ("restore_unconfirmed",) * 2

    site.confirm()
    for runner in ("runner", "new"):
        assert site.reasons("steady", runner) == BOTH_OK
        assert site.reasons("revoked", runner) == ("revoked",) * 2
        assert site.reasons("waiting", runner) == ("not_approved",) * 2
        assert site.reasons("moved", runner) == ("content_changed",) * 2
        assert site.reasons("moved@approved", runner) == ("corrupt",) * 2
    assert [p["code"] for p in site.cli("fsck", "--json").json["problems"]] == ["missing_content"]
    site.registry.publish("moved", EDITED)
    assert site.reasons("moved") == BOTH_OK
    assert site.cli("fsck").code == 0
    assert site.status()["head"] == head


def test_the_server_verifies_what_is_pushed_and_stores_all_or_none(registry):
    digest = registry.publish("hello", HELLO)
    with registry.session() as session:
        log = session.whole_log()

    def approval(key, at=log, ahead=0):
        body = Approve(at.trust.last_change, (at.item_for("hello", digest, digest),))
        data = at.draft(Signer("Ada", registry.key.key.id), body, time.time() + ahead)
        return LogEntry(data, key and key.sign(LOG_NAMESPACE, data))

    def refusal(note="old", name="other"):
        body = Refuse("revoked", note, (Pair(name, digest),))
        return LogEntry(log.draft(Signer("Bob", None), body, time.time()), None)

    def push(*entries, token=None):
        with http_client(registry, token) as http:
            return http.post(
                "/v1/log/push", json={"entries": [e.to_json() for e in entries]}
            ).json()

    first, stranger = refusal(), SoftwareKey(registry.url)
    after = log.extended([first])
    assert push(first, approval(stranger, after))["code"] == "bad_signature"
    assert push(approval(None))["code"] == "bad_statement"
    assert push(approval(registry.key, ahead=3600))["code"] == "clock_skew"
    assert push(refusal("ghp_" + "aB3dE5gH7jK9" * 3))["code"] == "secret_found"
    reader = registry.create_token("read")
    assert push(approval(registry.key), token=reader)["code"] == "missing_scope"
    limited = registry.create_token("revoke", prefix="team")
    assert push(first, token=limited)["code"] == "outside_prefix"
    assert head_seq(registry) == 1

    assert (push(first)["added"], push(first)["added"]) == (1, 0)
    events = history.events_before(registry.context, None, 2)
    assert (events[1].action, events[1].actor) == ("log.refusal", "token admin")
    assert push(approval(registry.key))["code"] == "log_forked"
    other_branch = log.extended([refusal("another")])
    assert push(approval(registry.key, other_branch))["code"] == "log_forked"
    assert head_seq(registry) == 2


def test_approved_content_that_a_restore_lost_can_be_replaced_and_revoked(sqlite_site):
    site = sqlite_site
    site.registry.publish("hello", HELLO)
    file = site.back_up()
    lost = site.registry.publish("hello", EDITED)
    site.registry.approve("hello")
    assert site.cli("status").code == 0
    site.restore(file)
    assert site.cli("log", "push").code == 0
    site.confirm()

    site.registry.publish("hello", HELLO | {"more.md": "More\n"})
    assert "from nothing" in site.cli("diff", "hello").out
    site.registry.approve("hello")
    assert site.reasons("hello") == BOTH_OK

    assert site.cli("revoke", lost, "--reason", "lost").code == 0
    site.registry.publish("hello", EDITED)
    assert site.reasons(f"hello@{lost}") == ("revoked",) * 2
