"""A scratch machine for real coding agents: its own home and /etc, and no network but loopback.

`machine.run(WORDS, ports=[...])` runs any command there. The ports are the only ways out, and lead
to the same ports on the test's own loopback. The agents on its PATH are those in .tools/agents,
which `scripts/install-agents` puts there. Tests that use it run only with `--agents`.
"""

import selectors
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from tests.support.commands import Done
from tests.support.programs import ROOT, require

AGENTS = ROOT / ".tools/agents"
PROGRAMS = {"claude-code": "claude", "codex": "codex", "gemini": "gemini"}
OWN_ETC = ("claude-code", "codex", "gemini-cli", "script-registry")
HOW_TO_RUN = "the real agents are not tried: `scripts/install-agents`, then `scripts/test --agents`"

# Runs first in the namespace. It hands listening sockets to the test, and becomes the command.
_ENTER = """
import os, socket, sys
channel, ports, *words = sys.argv[1:]
assert [name for _, name in socket.if_nameindex()] == ["lo"]
listeners = [socket.create_server(("127.0.0.1", int(port))) for port in ports.split()]
with socket.socket(fileno=int(channel)) as channel:
    socket.send_fds(channel, [b"."], [each.fileno() for each in listeners])
os.execvp(words[0], words)
"""


class Machine:
    """Only `folder`, which holds `home` and `etc`, can be written. Paths are the same inside."""

    def __init__(self, folder):
        self.folder, self.home, self.etc = folder, folder / "home", folder / "etc"
        #: With 0, /etc seems to belong to root, which Gemini CLI requires of its system settings.
        self.uid = 1000
        #: More options for bubblewrap.
        self.options = []
        programs = folder / "bin"
        for each in (self.home, programs, *(self.etc / name for name in OWN_ETC)):
            each.mkdir(parents=True)
        for name in PROGRAMS.values():
            (programs / name).symlink_to((AGENTS / "node_modules/.bin" / name).resolve())
        for name in ("node", "socat"):
            (programs / name).symlink_to(require(name))
        path = f"{programs}:{Path(sys.executable).parent}:/usr/bin:/bin"
        self.env = {"HOME": str(self.home), "PATH": path, "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
        # Codex starts a login shell, and /etc/profile replaces PATH.
        (self.home / ".profile").write_text(f"PATH={shlex.quote(path)}\n")

    def run(self, words, *, ports=(), cwd=None, env=None, stdin="", writable=(), timeout=150):
        """Run a command as an ordinary user. `env` is added to the machine's few variables."""
        ours, theirs = socket.socketpair()
        enter = [sys.executable, "-Ic", _ENTER, theirs.fileno(), " ".join(map(str, ports))]
        command = [*self._namespaces(writable), "--chdir", cwd or self.home, *enter, *words]
        relay = threading.Thread(target=_relay, args=(ours,), daemon=True)
        relay.start()
        with theirs:
            done = subprocess.run(
                list(map(str, command)),
                env=self.env | (env or {}),
                pass_fds=[theirs.fileno()],
                input=stdin,
                capture_output=True,
                text=True,
                timeout=timeout,
            )
        relay.join()
        return Done(done.returncode, done.stdout, done.stderr)

    def _namespaces(self, writable):
        words = [require("bwrap"), "--unshare-all", "--die-with-parent", "--new-session"]
        words += ["--uid", self.uid, "--gid", 1000, "--ro-bind", "/", "/", "--proc", "/proc"]
        # For root, bubblewrap covers parts of /proc, and Linux then lets no sandbox inside mount
        # its own unless a whole one is mounted too. The next /tmp puts this one out of sight.
        words += ["--tmpfs", "/tmp", "--bind", "/proc", "/tmp/proc"]
        words += ["--dev", "/dev", "--tmpfs", "/tmp", "--tmpfs", "/run", "--tmpfs", "/etc"]
        for each in Path("/etc").iterdir():
            if each.name not in OWN_ETC:
                words += ["--ro-bind-try", each, each]
        for name in OWN_ETC:
            words += ["--bind", self.etc / name, f"/etc/{name}"]
        for each in (ROOT, sys.prefix, sys.base_prefix):
            words += ["--ro-bind", each, each]
        for each in (self.folder, *writable):
            words += ["--bind", each, each]
        return words + self.options


def _relay(channel):
    """Join each connection in the namespace to the same port here, until the channel closes."""
    with channel, ExitStack() as stack, selectors.DefaultSelector() as selector:
        selector.register(channel, selectors.EVENT_READ)
        for number in socket.recv_fds(channel, 1, 64)[1]:
            listener = stack.enter_context(socket.socket(fileno=number))
            selector.register(listener, selectors.EVENT_READ)
        while (ready := selector.select()[0][0].fileobj) is not channel:
            threading.Thread(target=_join, args=(ready.accept()[0],), daemon=True).start()


def _join(inner):
    with inner, suppress(OSError), socket.create_connection(inner.getsockname()) as outer:
        back = threading.Thread(target=_copy, args=(outer, inner), daemon=True)
        back.start()
        _copy(inner, outer)
        back.join()


def _copy(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_WR)


def pytest_addoption(parser):
    parser.addoption("--agents", action="store_true", help="also run the real coding agents")


@pytest.fixture
def machine(request):
    """A new machine. It is outside /tmp, which the agents' sandboxes treat specially."""
    if not (request.config.getoption("--agents") and (AGENTS / "installed").exists()):
        pytest.skip(HOW_TO_RUN)
    with tempfile.TemporaryDirectory(prefix="machine-", dir="/var/tmp") as folder:
        yield Machine(Path(folder))
