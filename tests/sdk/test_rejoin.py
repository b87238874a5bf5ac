from registry.core.statements import Compromise, Retire
from tests.support.registries import EDITED, HELLO, change_trust, enrol


def fork(site, file):
    """Restore and confirm without the runner's push, then carry on."""
    site.restore(file)
    site.confirm()
    site.registry.publish("later", HELLO)
    site.registry.approve("later")


def test_rejoin_repeats_refusals_and_lets_no_name_fall_back(site):
    for name in ("revoked", "moved", "steady", "waiting"):
        old = site.registry.publish(name, HELLO)
    site.registry.approve("revoked", "moved", "steady")
    reader = site.registry.create_token("read")
    file = site.back_up()
    new = site.registry.publish("moved", EDITED)
    site.registry.publish("unknown", EDITED)
    site.registry.approve("moved", "waiting")
    site.registry.revoke("revoked")
    site.registry.revoke("unknown")
    assert site.reasons("steady") == site.reasons("steady", runner="twin") == ("ok", "ok")
    abandoned_head = site.status()["head"]

    fork(site, file)
    assert site.reasons("revoked") == ("ok", "log_rollback")
    assert "log rejoin" in site.cli("log", "push", "--json").json["next"]
    assert site.cli("log", "rejoin", "--json", token=reader).json["code"] == "missing_scope"
    assert site.reasons("revoked") == ("ok", "log_rollback")

    done = site.cli("log", "rejoin", "--json").json
    assert done["repeated"] == [f"revoked@{old}", f"unknown@{new}"]
    assert done["superseded"] == [f"moved@{old}"]
    assert len(done["dropped"]) == 1
    assert site.cli("log", "verify", done["abandoned"], "--json").json["head"] == abandoned_head
    site.registry.publish("unknown", EDITED)
    expected = {"revoked": "revoked", "unknown": "revoked", "moved@approved": "rejected"}
    for ref, reason in (expected | {"waiting": "not_approved", "steady": "ok"}).items():
        assert site.reasons(ref) == (reason, reason), ref

    # A refusal that was repeated, and then lifted on purpose, is not repeated by the next runner.
    site.registry.approve("revoked")
    head = site.status()["head"]
    assert site.cli("log", "rejoin", "--json", runner="twin").json["head"] == head
    assert site.reasons("revoked", runner="twin") == ("ok", "ok")
    assert site.cli("log", "rejoin", "--json").json["abandoned"] is None


def test_rejoin_stops_while_the_server_trusts_a_key_that_the_branch_removed(sqlite_site):
    site = sqlite_site
    bob = enrol(site.registry, "Bob")
    site.registry.publish("hello", HELLO)
    file = site.back_up()

    def mark(since):
        change_trust(
            site.registry, lambda t: Compromise(t.last_change, bob.key.id, since, t.policy)
        )

    def assert_stopped():
        head = site.status()["head"]
        refused = site.cli("log", "rejoin", "--json").json
        assert (refused["code"], refused["keys"]) == ("key_still_trusted", [bob.key.id])
        assert site.status()["head"] == head
        assert site.reasons("hello")[1] == "log_rollback"

    mark(3)
    site.registry.revoke("hello")
    assert site.reasons("hello") == ("revoked",) * 2
    fork(site, file)
    assert_stopped()
    site.registry.approve("later", key=bob)
    change_trust(site.registry, lambda trust: Retire(trust.last_change, bob.key.id))
    assert_stopped()
    mark(3)
    assert site.cli("log", "rejoin").code == 0
    assert site.reasons("later") == ("approval_void",) * 2
    assert site.reasons("hello") == ("revoked",) * 2


def test_rejoin_neither_drops_entries_that_can_be_pushed_nor_precedes_confirmation(sqlite_site):
    site = sqlite_site
    site.registry.publish("hello", HELLO)
    file = site.back_up()
    site.registry.revoke("hello")
    site.reasons("hello")
    fork(site, file)
    site.reasons("later", runner="other")

    site.restore(file)
    assert "log push" in site.cli("log", "rejoin", "--json").json["next"]
    assert site.cli("log", "push", runner="other").code == 0
    assert site.cli("log", "rejoin", "--json").json["code"] == "restore_unconfirmed"
    assert site.status()["head"]["seq"] == 2
