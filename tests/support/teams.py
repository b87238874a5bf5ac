"""People with real `sk-` keys, for tests of governance in a terminal."""

import pytest

from registry.sdk.approve import SshKey
from tests.support.registries import enrol, head_seq


def trust_of(registry):
    with registry.context.read() as tx:
        return tx.require_log().trust


def key_id(path):
    return SshKey(path).key.id


class Team:
    """A registry that Ada set up, and a terminal with an admin token."""

    def __init__(self, registry, cli, new_ssh_key):
        self.registry, self._cli, self._new_ssh_key = registry, cli, new_ssh_key

    def add(self, person, *signers):
        """Enrol a new `sk-` key for a person, and return its path."""
        path = self._new_ssh_key()
        enrol(self.registry, person, *signers, key=SshKey(path))
        return path

    def run(self, *words, key=None, stdin="", token=None):
        env = self.registry.env | ({"REGISTRY_TOKEN": token} if token else {})
        return self._cli(*words, *(("--ssh-key", key) if key else ()), env=env, stdin=stdin)

    def do(self, *words, **options):
        """Run a command that must succeed, and return its JSON."""
        done = self.run(*words, "--json", **options)
        assert done.code == 0, done.err
        return done.json

    def refusal(self, *words, **options):
        """Run a command that must fail and leave the log as it is, and return the error's code."""
        before = head_seq(self.registry)
        done = self.run(*words, "--json", **options)
        assert done.code != 0
        assert head_seq(self.registry) == before
        return done.json["code"]


@pytest.fixture
def team(sqlite_registry, cli, new_ssh_key):
    return Team(sqlite_registry, cli, new_ssh_key)
