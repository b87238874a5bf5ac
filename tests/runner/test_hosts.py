import socket
import socketserver
import threading
from contextlib import contextmanager

from tests.support.programs import require
from tests.support.steps import program_of, run_step

require("bwrap")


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
            handle(connection)

    with Server((address, 0), None) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
            thread.join()


def run(folder, hosts, script, *args, name="a.sh", **options):
    files = {name: script, "step.toml": f"[sandbox]\n[needs]\nhosts = {hosts}"}
    return run_step(program_of(files), folder, *map(str, args), **options)


ASK = 'ask() { (exec 3<>/dev/tcp/$1/$2 && echo "$1" >&3 && head -n1 <&3) || echo no; }\n'
ASK = "#!/bin/bash\n" + ASK


def test_a_step_reaches_its_hosts_and_no_other_port_or_name(tmp_path):
    with serving() as port, serving() as other:
        script = ASK + "ask localhost $1; ask localhost $2; ask other.test $1"
        outcome = run(tmp_path, [f"localhost:{port}", "unused.test"], script, port, other)
    assert outcome.stdout == b"localhost\nno\nno\n"
    assert outcome.hosts == (f"localhost:{port}",)
    assert [each[:2] for each in outcome.refused] == [("other.test", "undeclared")]
