"""Fresh, empty databases: SQLite files, and databases in a PostgreSQL cluster of our own."""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psycopg
import pytest

from tests.support.programs import require

KINDS = ["sqlite", "postgresql"]

# Without fsync, commits still survive a killed server, though not a power cut.
SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "fsync": "off",
    "full_page_writes": "off",
    "autovacuum": "off",
    "jit": "off",
    "shared_buffers": "32MB",
    "max_connections": "200",
}

# Real clusters seldom sort by bytes as SQLite does, so ours doesn't where ICU is built in.
COLLATIONS = [["--locale-provider=icu", "--icu-locale=en"], []]


def free_port():
    """Return a loopback port that nothing listens on at this moment."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Postgres:
    """A throw-away cluster on loopback. `with Postgres() as cluster:` starts and removes it.

    `bin` is the folder of its programs, such as pg_dump. The port stays the same across restarts.
    A `durable` one waits for the disk, as a real one does.
    """

    def __init__(self, durable=False):
        self._settings = SETTINGS | ({"fsync": "on", "full_page_writes": "on"} if durable else {})
        self.bin = Path(require("postgres")).resolve().parent
        self.port = None
        self._password = secrets.token_hex(12)
        self._process = None
        # PostgreSQL refuses to run as root, and another user cannot enter root's own TMPDIR.
        as_root = os.geteuid() == 0
        self._folder = Path(tempfile.mkdtemp(prefix="postgres-", dir="/tmp" if as_root else None))
        self._how = {"cwd": self._folder, "env": {"LC_ALL": "C"}, "stdin": subprocess.DEVNULL}
        if as_root:
            user = pwd.getpwnam("nobody")
            os.chown(self._folder, user.pw_uid, user.pw_gid)
            self._how |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.callback(self.close)
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self.close()

    def start(self):
        """Start the server, and return once it accepts connections."""
        first = self.port is None
        if first:
            self._initialise()
        # Another process can take a free port before the server binds it.
        for _ in range(5):
            self.port = free_port() if first else self.port
            if self._launch():
                return
        raise RuntimeError(f"PostgreSQL did not start:\n{(self._folder / 'log').read_text()}")

    def stop(self, crash=False):
        """Drop every connection and stop. With `crash`, the next start has to recover."""
        if self._process:
            self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
            self._process.wait()
            self._process = None

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def become_standby(self):
        self.stop()
        (self._folder / "data/standby.signal").touch()
        self.start()

    def close(self):
        """Stop the server and delete its data."""
        self.stop(crash=True)
        shutil.rmtree(self._folder)

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = f"test_{secrets.token_hex(6)}"
        self._execute(f"CREATE DATABASE {name}")
        return self._url(name)

    def drop_database(self, url):
        self._execute(f"DROP DATABASE IF EXISTS {url.rpartition('/')[2]} WITH (FORCE)")

    @contextmanager
    def pooled(self, url):
        """Yield the URL of one of its databases through PgBouncer, in transaction mode."""
        port = free_port()
        (self._folder / "users").write_text(f'"registry" "{self._password}"\n')
        (self._folder / "pgbouncer.ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\n"
            "pool_mode = transaction\ndefault_pool_size = 5\nserver_round_robin = 1\n"
        )
        for name in ("users", "pgbouncer.ini"):
            (self._folder / name).chmod(0o644)
        words = [require("pgbouncer"), "--quiet", "pgbouncer.ini"]
        pooled_url = url.replace(f":{self.port}/", f":{port}/")
        with subprocess.Popen(words, **self._how) as process:
            try:
                assert _comes_up(process, pooled_url), "PgBouncer did not start."
                yield pooled_url
            finally:
                process.kill()

    def _url(self, database):
        return f"postgresql://registry:{self._password}@127.0.0.1:{self.port}/{database}"

    def _execute(self, statement):
        with psycopg.connect(self._url("postgres"), autocommit=True, connect_timeout=30) as admin:
            admin.execute(statement)

    def _initialise(self):
        password = self._folder / "password"
        password.write_text(self._password)
        password.chmod(0o644)
        command = [self.bin / "initdb", "--pgdata=data", "--username=registry", "--pwfile=password"]
        command += ["--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        for collation in COLLATIONS:
            done = subprocess.run(command + collation, capture_output=True, text=True, **self._how)
            if done.returncode == 0:
                return
        raise RuntimeError(f"initdb failed:\n{done.stderr}")

    def _launch(self):
        settings = self._settings | {"port": self.port}
        options = [f"--{key}={value}" for key, value in settings.items()]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [self.bin / "postgres", "-D", "data", *options], stdout=log, stderr=log, **self._how
            )
        return _comes_up(self._process, self._url("postgres"))


def _comes_up(process, url):
    while process.poll() is None:
        try:
            psycopg.connect(url, connect_timeout=30).close()
        except psycopg.OperationalError:
            time.sleep(0.05)
        else:
            return True
    return False


@pytest.fixture(scope="session")
def postgres():
    """This worker's shared cluster. A test that stops a cluster starts its own `Postgres`."""
    with Postgres() as cluster:
        yield cluster


def _databases(request, tmp_path_factory):
    with ExitStack() as cleanup:

        def create(kind):
            if kind == "sqlite":
                return f"sqlite:///{tmp_path_factory.mktemp('database') / 'registry.db'}"
            assert kind == "postgresql", f"{kind!r} is not one of {KINDS}"
            cluster = request.getfixturevalue("postgres")
            url = cluster.create_database()
            cleanup.callback(cluster.drop_database, url)
            return url

        yield create


@pytest.fixture
def new_database(request, tmp_path_factory):
    """`new_database(kind)` returns the URL of an empty database that lasts for the test."""
    yield from _databases(request, tmp_path_factory)


@pytest.fixture(scope="module")
def new_module_database(request, tmp_path_factory):
    """The same as `new_database`, for fixtures that a whole module shares."""
    yield from _databases(request, tmp_path_factory)


@pytest.fixture(params=KINDS)
def database_url(request, new_database):
    """The URL of an empty database. The test runs once on each kind."""
    return new_database(request.param)
