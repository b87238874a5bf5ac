"""Any token can derive a narrower one, which ends with it and poses as no other."""

import time

import pytest

from registry.errors import RegistryError
from registry.server.auth import tokens
from registry.server.auth.tokens import OPERATOR
from tests.support.projects import shift_clock


@pytest.fixture
def call():
    def call(registry, token, method, *words, **options):
        """Return an endpoint's answer, or the code of its refusal."""
        with registry.session(token=token) as session:
            try:
                return getattr(session.api, method)(*words, **options)
            except RegistryError as error:
                return error.code

    return call


def test_revoking_a_token_ends_those_derived_from_it_at_any_depth(registry, call):
    chain = [tokens.create_token(registry.context, OPERATOR, "ci", ["admin"])[1]]
    made = call(registry, chain[0], "create_token", "apart", ["read"])["token"]
    for name in "abcd":
        chain.append(call(registry, chain[-1], "derive_token", name, ["report"])["token"])

    def callers():
        answers = (call(registry, token, "status") for token in chain)
        return [each if isinstance(each, str) else each["caller"] for each in answers]

    live = ["token ci", "token ci:a", "token ci:a:b", "token ci:a:b:c", "token ci:a:b:c:d"]
    assert callers() == live
    for other in ("ci", "ci:a", "apart"):
        assert call(registry, chain[2], "revoke_token", other) == "missing_scope"
    assert call(registry, made, "revoke_token", "apart") == "missing_scope"
    assert call(registry, chain[2], "revoke_token", "ci:a:b:c")["state"] == "revoked"
    assert callers() == live[:3] + ["unauthorized"] * 2
    call(registry, registry.token, "revoke_token", "ci")
    assert callers() == ["unauthorized"] * 5
    assert call(registry, made, "status")["caller"] == "token apart"


def test_a_derived_token_can_do_no_more_than_its_parent(sqlite_registry, call, monkeypatch):
    registry, limits = sqlite_registry, {"prefix": "team", "owner": "Ada", "expires": "1h"}
    parent, secret = tokens.create_token(registry.context, OPERATOR, "ci", ["publish"], **limits)
    for token, name, scope, prefix, code in [
        (secret, "x", "report", "", "missing_scope"),
        (secret, "x", "publish", "teams", "outside_prefix"),
        (secret, "x:y", "read", "", "bad_input"),
        (registry.token, "x", "admin", "", "bad_input"),
    ]:
        assert call(registry, token, "derive_token", name, [scope], prefix=prefix) == code
    assert call(registry, registry.token, "create_token", "ci:x", ["read"]) == "bad_input"
    assert len(tokens.list_tokens(registry.context, OPERATOR)) == 2

    made = call(registry, secret, "derive_token", "admin", ["publish"], expires="9d")
    assert (made["name"], made["prefix"], made["owner"]) == ("ci:admin", "team", "Ada")
    short = call(registry, secret, "derive_token", "x", ["read"], prefix="team/a", expires="1m")
    assert (short["prefix"], short["expires_at"] < made["expires_at"]) == ("team/a", True)
    shift_clock(monkeypatch, parent.expires_at - time.time() + 1)
    assert call(registry, made["token"], "status") == "unauthorized"


def test_a_token_and_its_offspring_derive_only_so_many(sqlite_registry, cli, monkeypatch):
    monkeypatch.setattr(tokens, "_MAX_DERIVED_HOURLY", 2)
    env = sqlite_registry.env
    for _ in range(2):
        done = cli("token", "derive", "job", "--scope", "read", env=env)
        env |= {"REGISTRY_TOKEN": done.out.strip()}
        assert done.code == 0
    done = cli("token", "derive", "job", "--scope", "read", "--json", env=env)
    assert done.json["code"] == "rate_limited"
