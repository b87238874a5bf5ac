"""A sandbox reaches its declared hosts and nothing else. Every server here is on loopback."""

import json
import os
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from http.server import SimpleHTTPRequestHandler
from urllib.parse import urlsplit

import pytest

from registry.core.step import Host
from registry.errors import RegistryError
from registry.runner import host_relay, hosts
from registry.runner.process import Captured, Command, launch
from registry.runner.server_name import server_names
from tests.support.hosts import scratch_host
from tests.support.programs import require
from tests.support.steps import program_of, run_step, step_env
from tests.support.tls import certificate  # noqa: F401

require("bwrap")

#: `ask HOST PORT` sends a line and prints the answer, or `no`.
ASK = """#!/bin/bash
ask() { (exec 3<>/dev/tcp/$1/$2 && echo "$1" >&3 && read -r <&3 && echo "$REPLY") || echo no; }
"""


def echo(connection):
    while data := connection.recv(2**16):
        connection.sendall(data)


@contextmanager
def serving(handle=echo, address="127.0.0.1"):
    """Yield the port of a TCP server that gives each connection to `handle`."""

    class Server(socketserver.ThreadingTCPServer):
        address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        request_queue_size = 256

        def finish_request(self, connection, _):
            connection.settimeout(20)
            with suppress(OSError):
                handle(connection)

    with Server((address, 0), None) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()


def run(folder, declared, script, *args, name="a.sh", **options):
    files = {name: script, "step.toml": f"[sandbox]\n[needs]\nhosts = {declared}"}
    return run_step(program_of(files), folder, *map(str, args), **options)


def reasons(outcome):
    return [each[:2] for each in outcome.refused]


def hello(name):
    sent = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        client.check_hostname = False
        client.wrap_bio(ssl.MemoryBIO(), sent, server_hostname=name).do_handshake()
    return sent.read()


@pytest.fixture
def resolver(monkeypatch):
    """Answer the runner's look-ups from a table, and let it connect to loopback alone."""
    answers, attempt = {"localhost": ["127.0.0.1"]}, host_relay.HostRelay._attempt

    def look_up(name, port, **_):
        name = name.decode()
        found = [name] if host_relay.literal_address(name) else answers.get(name)
        if not found:
            raise socket.gaierror(socket.EAI_NONAME, "unknown")
        families = {True: socket.AF_INET6, False: socket.AF_INET}
        return [(families[":" in each], 0, 0, "", (each, port)) for each in found]

    def on_loopback(self, address, seconds):
        look_up.tried.append(address[1][0])
        return attempt(self, (socket.AF_INET, ("127.0.0.1", address[1][1])), seconds)

    look_up.answers, look_up.tried = answers, []
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    monkeypatch.setattr(host_relay.HostRelay, "_attempt", on_loopback)
    for name in ("https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    return look_up


def test_a_step_reaches_its_hosts_and_no_other_port_or_name(tmp_path, resolver):
    with serving() as port, serving() as other:
        script = ASK + "ask localhost $1; ask localhost $2; ask other.test $1; ask unused.test 80"
        script += "; getent ahostsv4 unused.test >/dev/null || echo unknown"
        outcome = run(tmp_path, [f"localhost:{port}", "unused.test"], script, port, other)
    assert outcome.stdout == b"localhost\nno\nno\nno\n"
    assert outcome.hosts == (f"localhost:{port}",)
    tried = [f"localhost:{other}", "other.test", "unused.test:80"]
    assert sorted(reasons(outcome)) == [(each, "undeclared") for each in tried]


def test_no_network_gives_no_hosts(tmp_path):
    with serving() as port:
        script = ASK + "ask localhost $1"
        outcome = run(tmp_path, [f"localhost:{port}"], script, port, confine="no-network")
    assert (outcome.stdout, outcome.hosts) == (b"no\n", ())


def test_names_and_addresses_lead_where_they_were_checked(tmp_path, resolver):
    resolver.answers |= {"api.test": ["192.0.2.1"], "db.test": ["2001:db8::1"]}
    names = ["api.test", "db.test", "192.0.2.7", "2001:db8::7", "127.0.0.1", "::1", "127.77.0.1"]
    with serving() as port:
        declared = [str(Host(name, port)) for name in names]
        outcome = run(tmp_path, declared, ASK + f"for n; do ask $n {port}; done", *names)
    assert outcome.stdout.decode().split() == names
    assert resolver.tried == ["192.0.2.1", "2001:db8::1", *names[2:]]
    assert outcome.hosts == tuple(sorted(declared))


def test_a_name_that_resolves_to_a_local_address_is_refused(tmp_path, resolver):
    local = ["127.0.0.1", "127.9.9.9", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1", "::ffff:0.0.0.0"]
    local += ["169.254.0.7", "::ffff:169.254.0.7", "fe80::7%lo"]
    answers = {f"n{n}.test": ["192.0.2.1", each] for n, each in enumerate(local)}
    resolver.answers |= answers
    with serving() as port:
        declared = [f"{name}:{port}" for name in answers]
        outcome = run(tmp_path, declared, ASK + f"for n; do ask $n {port}; done", *answers)
    assert (resolver.tried, outcome.hosts) == ([], ())
    assert reasons(outcome) == [(host, "local_address") for host in declared]


def test_a_handshake_for_another_site_is_refused_before_it_is_sent(tmp_path):
    received = []
    (tmp_path / "own").write_bytes(own := hello("LocalHost"))
    (tmp_path / "other").write_bytes(hello("other.test"))
    (tmp_path / "broken").write_bytes(b"\x16\x03\x01\0\5\1\0\0\1\3")
    script = "#!/bin/bash\nfor f in own other broken; do (cat $f >&3; cat <&3) 3<>/dev/tcp/$1; done"
    with serving(lambda each: received.append(each.recv(2**16))) as port:
        outcome = run(tmp_path, [f"localhost:{port}"], script, f"localhost/{port}")
    assert b"".join(received) == own
    assert reasons(outcome) == [(f"localhost:{port}", "server_name")] * 2


def test_a_server_name_is_read_however_the_handshake_is_split():
    message = hello("a.test")[5:]
    pieces = [message[at : at + 3] for at in range(0, len(message), 3)]
    sent = b"".join(b"\x16\x03\x01\0" + bytes([len(piece)]) + piece for piece in pieces)
    assert all(server_names(sent[:n]) is None for n in range(1, len(sent), 7))
    assert server_names(sent) == ["a.test"]
    assert server_names(hello(None)) == server_names(b"G") == server_names(b"\x16\3\0\0") == []


def test_behind_a_proxy_the_runner_tunnels_and_keeps_the_greeting(tmp_path, resolver, monkeypatch):
    heads = []

    def proxy(connection):
        heads.append(connection.recv(2**16))
        status = b"403 No" if b"denied" in heads[-1] else b"200 OK"
        connection.sendall(b"HTTP/1.1 %s\r\n\r\ngreeting\n" % status)
        echo(connection)

    resolver.answers["inner.test"] = ["127.0.0.1"]
    script = ASK + "ask mail.test 25; ask denied.test 443; ask inner.test 443; echo $https_proxy"
    with serving(proxy) as port:
        monkeypatch.setenv("https_proxy", f"http://me:pw@127.0.0.1:{port}")
        outcome = run(tmp_path, ["mail.test:25", "denied.test", "inner.test"], script)
    assert (outcome.stdout, outcome.hosts) == (b"greeting\nno\nno\n\n", ("mail.test:25",))
    assert [head.split()[1] for head in heads] == [b"mail.test:25", b"denied.test:443"]
    assert b"Proxy-Authorization: Basic bWU6cHc=" in heads[0]
    assert [each.reason for each in outcome.refused] == ["unreachable", "local_address"]


def test_large_transfers_and_half_closes_get_through_a_bounded_relay(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "MAX_CONNECTIONS", 4)
    threads = []

    def answer_at_the_end(connection):
        threads.append(sum(each.name == "relay" for each in threading.enumerate()))
        with connection.makefile("rb") as stream:
            connection.sendall(stream.read())

    script = """
import os, socket, sys
from concurrent.futures import ThreadPoolExecutor

def exchange(size):
    with socket.create_connection(("localhost", int(sys.argv[1]))) as peer:
        peer.sendall(data := b"." + os.urandom(size))
        peer.shutdown(socket.SHUT_WR)
        return peer.makefile("rb").read() == data

print(sum(ThreadPoolExecutor(20).map(exchange, [2**24, *[2**12] * 59])))
"""
    with serving(answer_at_the_end) as port:
        outcome = run(tmp_path, [f"localhost:{port}"], script, port, name="a.py")
    assert outcome.stdout == b"60\n"
    assert max(threads) <= 4


def test_runs_in_threads_deliver_their_last_words_and_leave_nothing_open(tmp_path):
    def send(number):
        script = "#!/bin/bash\necho $2 >/dev/tcp/localhost/$1"
        return run(tmp_path, [f"localhost:{port}"], script, port, number).hosts

    def in_use():
        return threading.active_count(), len(os.listdir("/dev/fd"))  # noqa: PTH208

    # This server answers nothing and closes nothing until the runs are over.
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        send(0)
        before = in_use()
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(send, range(1, 9))) == {(f"localhost:{port}",)}
        assert in_use() == before
        received = set()
        for _ in range(9):
            with server.accept()[0] as connection:
                received.add(int(connection.recv(9)))
    assert received == set(range(9))


def test_an_upload_that_is_cut_off_is_reset_and_reported(tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "_DRAIN_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as server:
        host = f"127.0.0.1:{server.getsockname()[1]}"
        # It ends as soon as its writes block, which is when every buffer on the way is full.
        script = f"""
import contextlib, socket
peer = socket.create_connection({server.getsockname()}, timeout=0.3)
with contextlib.suppress(TimeoutError):
    while True:
        peer.send(bytes(2**20))
"""
        outcome = run(tmp_path, [host], script, name="a.py")
        with server.accept()[0] as connection, pytest.raises(ConnectionResetError):
            echo(connection)
    assert reasons(outcome) == [(host, "unreachable")]


def test_a_sandbox_that_shares_the_network_is_not_started(tmp_path):
    command = Command([require("bwrap"), "--bind", "/", "/", "--", "touch", "ran"])
    with hosts.reaching([], command) as limited, pytest.raises(RegistryError) as refusal:
        launch(limited, cwd=tmp_path, env=step_env(), streams=Captured())
    assert refusal.value.code == "needs_missing"
    assert not (tmp_path / "ran").exists()


def test_a_dependencys_hosts_must_be_the_steps_own(tmp_path):
    library = program_of({"a.sh": "", "step.toml": '[needs]\nhosts = ["b.test:22", "a.test"]'})

    def run_with(toml):
        return run_step(program_of({"a.sh": "echo ran", "step.toml": toml}, lib=library), tmp_path)

    with pytest.raises(RegistryError) as refusal:
        run_with('[needs]\nhosts = ["a.test"]')
    assert refusal.value.code == "needs_missing"
    assert 'hosts = ["a.test", "b.test:22"]' in refusal.value.message
    for toml in ('[needs]\nhosts = ["a.test", "b.test:22"]', "[sandbox]\nnetwork = true"):
        assert run_with(toml).stdout == b"ran\n"


CLIENTS = """
export SSL_CERT_FILE=$PWD/ca GIT_SSL_CAINFO=$PWD/ca NODE_EXTRA_CA_CERTS=$PWD/ca
curl -sS --cacert ca $1/HEAD
python3 -c 'import sys, urllib.request as u; print(u.urlopen(sys.argv[1]).status)' $1/HEAD
node -e 'fetch(process.argv[1]).then((answer) => console.log(answer.status))' $1/HEAD
git clone -q $1 /tmp/clone && git -C /tmp/clone log --format=%s
psql -XAtc 'select 6 * 7' "$2"
grep -c ':0050 00000000:0000 0A' /proc/net/tcp
"""
RUN = """
import json, pathlib, sys
from tests.support.steps import program_of, run_step
outcome = run_step(program_of(json.loads(sys.argv[1])), pathlib.Path.cwd(), *sys.argv[2:])
print(json.dumps([outcome.stdout.decode(), outcome.refused, outcome.stderr.decode()]))
"""


@pytest.mark.parametrize("user", ["root", "agent"])
def test_ordinary_clients_work_for_any_user(tmp_path, certificate, postgres, user):  # noqa: F811
    for program in ("curl", "node", "git", "psql"):
        require(program)
    git = "git -c user.name=A -c user.email=a@example.com"
    steps = f"git init -qb main; {git} commit -q --allow-empty -m first; git update-server-info"
    subprocess.run(["sh", "-ec", steps], cwd=tmp_path, check=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, certificate.with_suffix(".key"))

    def https(connection):
        with context.wrap_socket(connection, server_side=True) as secure:
            SimpleHTTPRequestHandler(secure, ("", 0), None, directory=tmp_path / ".git")

    database = postgres.create_database()
    with serving(https) as port, scratch_host() as machine:
        declared = [f"localhost:{port}", urlsplit(database).netloc.partition("@")[2]]
        # Nothing connects to this. It has the runner listen on a port below 1024.
        declared.append("low.test:80")
        files = {"a.sh": CLIENTS, "step.toml": f"[sandbox]\n[needs]\nhosts = {declared}"}
        machine.shell(f"install -D -m 644 /dev/stdin /run/work/ca <<E\n{certificate.read_text()}E")
        words = [
            sys.executable,
            "-c",
            RUN,
            json.dumps(files),
            f"https://localhost:{port}",
            database,
        ]
        env = {"PATH": os.environ["PATH"]}
        done = machine.run(user, *words, cwd="/run/work", env=env)
    assert done.code == 0, done
    output, refused, errors = json.loads(done.out)
    assert output == "ref: refs/heads/main\n200\n200\nfirst\n42\n1\n", errors
    assert refused == []
