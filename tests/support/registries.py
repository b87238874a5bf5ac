"""Registries for tests, and short ways to talk to them."""

import httpx
import pytest

from registry.client.verifier import check
from registry.core.names import parse_reference
from registry.core.policy import Rule
from registry.core.signatures import ENROL_NAMESPACE
from registry.core.statements import Enrol, SetPolicy, enrolment_message
from registry.sdk import approve
from registry.testing.keys import SoftwareKey

HELLO = {"hello.sh": '#!/bin/sh\necho "hello $*" | tee -a ran.txt\n', "README.md": "# Hello\n"}
EDITED = HELLO | {"README.md": "# Hello!\n"}
CHECKED = HELLO | {"step.toml": '[[check]]\nname = "greets"\nstdout_contains = "hello"\n'}


def _running(database_url):
    from registry.testing.registry import LocalRegistry

    return LocalRegistry(database_url)


@pytest.fixture
def registry(database_url):
    """A server in a thread, once on each database. Its approver is Ada, with `registry.key`."""
    with _running(database_url) as running:
        yield running


@pytest.fixture
def sqlite_registry():
    """The same on SQLite alone, for behaviour that lies wholly in the client."""
    with _running(None) as running:
        yield running


@pytest.fixture
def http(registry):
    """Plain HTTP to `registry`, as an admin."""
    with http_client(registry) as client:
        yield client


def http_client(registry, token=None):
    headers = {"Authorization": f"Bearer {token or registry.token}"}
    return httpx.Client(base_url=registry.url, headers=headers, verify=False, timeout=60)


def reasons(registry, ref, home=None):
    """Return the server's reason, and that of a client which verifies for itself."""
    with http_client(registry) as client, registry.session(home=home) as session:
        served = client.get("/v1/check", params={"ref": ref}).json()["reason"]
        return served, check(session, parse_reference(ref)).reason


def head_seq(registry):
    with registry.context.read() as tx:
        return tx.state.head.seq


def change_trust(registry, make_change, *keys):
    """Have each key, or else Ada's, sign the change that `make_change(trust)` returns."""
    with registry.session() as session:
        change = make_change(session.log().trust)
        for key in keys or [registry.key]:
            approve.append(session, session.log(), key, change)


def enrol(registry, person, *signers, key=None):
    """Enrol a key for a person, and return it."""
    key = key or SoftwareKey(registry.url)
    proof = key.sign(ENROL_NAMESPACE, enrolment_message(registry.pin, person, key.key))
    change_trust(registry, lambda trust: Enrol(trust.last_change, person, key.key, proof), *signers)
    return key


def set_rule(registry, *signers, **rule):
    def change(trust):
        return SetPolicy(trust.last_change, trust.policy.with_rule(Rule(**rule)))

    change_trust(registry, change, *signers)
