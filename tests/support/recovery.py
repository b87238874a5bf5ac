"""A registry that is lost, and comes back from a backup at the same address."""

import subprocess
from contextlib import ExitStack

import pytest

from tests.support.programs import require
from tests.support.registries import http_client, reasons
from tests.support.security_keys import ssh_keygen


class Site:
    """Ada's key, the pin, the admin token and each runner's home outlast the server."""

    def __init__(self, cli, folder, new_database, kind):
        from registry.testing.registry import LocalRegistry

        self._cli, self._folder, self._new_database, self._kind = cli, folder, new_database, kind
        self._serving = ExitStack()
        self._restores = 0
        self.database_url = new_database(kind)
        self.registry = self._serving.enter_context(LocalRegistry(self.database_url))

    def close(self):
        self._serving.close()

    def cli(self, *words, runner="runner", token=None, stdin=""):
        env = self.registry.env | {
            "REGISTRY_HOME": self.home(runner),
            "REGISTRY_DATABASE_URL": self.database_url,
            "REGISTRY_PUBLIC_URL": self.registry.url,
            "REGISTRY_TOKEN": token or self.registry.token,
        }
        return self._cli(*words, env=env, stdin=stdin)

    def home(self, runner):
        return self._folder / runner

    def reasons(self, ref, runner="runner"):
        return reasons(self.registry, ref, self.home(runner))

    def status(self):
        with http_client(self.registry) as http:
            return http.get("/v1/status").json()

    def back_up(self):
        file = self._folder / f"backup-{self._restores}"
        done = self.cli("backup", file)
        assert done.code == 0, done.err
        return file

    def restore(self, file, kind=None, keep_tokens=True):
        from registry.testing.registry import LocalRegistry

        old = self.registry
        self.close()
        self._restores += 1
        self.database_url = self._new_database(kind or self._kind)
        done = self.cli("restore", file, *["--keep-tokens"] * keep_tokens)
        assert done.code == 0, done.out + done.err
        port = int(old.url.rpartition(":")[2])
        new = LocalRegistry(self.database_url, person=None, port=port)
        self.registry = self._serving.enter_context(new)
        new.key, new.pin, new.token = old.key, old.pin, old.token
        return done

    def confirm(self):
        done = self.cli("log", "confirm", self.status()["head"]["hash"], runner="admin")
        assert done.code == 0, done.err


@pytest.fixture
def new_site(cli, tmp_path, new_database):
    with ExitStack() as stack:

        def create(kind):
            site = Site(cli, tmp_path, new_database, kind)
            stack.callback(site.close)
            return site

        yield create


@pytest.fixture(params=["sqlite", "postgresql"])
def site(request, new_site):
    return new_site(request.param)


@pytest.fixture
def sqlite_site(new_site):
    return new_site("sqlite")


def openssh_verifies(export, seq):
    """Check one statement of an export as the docs say to, with stock ssh-keygen."""
    statement = export / f"statements/{seq:06}.json"
    common = ["-f", export / "allowed_signers", "-s", f"{statement}.sig"]
    principal = ssh_keygen("-Y", "find-principals", *common).strip()
    command = [require("ssh-keygen"), "-Y", "verify", "-n", "registry-log-v1", "-I", principal]
    done = subprocess.run([*command, *common], input=statement.read_bytes(), capture_output=True)
    return done.returncode == 0
