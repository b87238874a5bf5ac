"""A user's project beside a real server, with steps that leave a mark when they run."""

import asyncio
import itertools
import json
import time
from pathlib import Path

import pytest

from tests.support.programs import require
from tests.support.steps import step_env, wait_until

# Each appends its language to ran.txt, and exits with 3 when its argument is "bad".
SCRIPTS = {
    "python": {
        "s.py": 'import sys\nopen("ran.txt", "a").write("python\\n")\n'
        'if sys.argv[1:] == ["bad"]:\n    sys.exit(3)\n'
    },
    "shell": {"s.sh": 'echo shell >> ran.txt\nif [ "$1" = bad ]; then exit 3; fi\n'},
    "node": {
        "s.js": 'require("fs").appendFileSync("ran.txt", "node\\n")\n'
        'if (process.argv[2] === "bad") process.exit(3)\n'
    },
}
CHECK = '[[check]]\nname = "guard"\nargs = ["bad"]\nexit = 3\n'

_serial = itertools.count()


class Front:
    """Stands before the server: lists requests, and can be away or sit on receipts."""

    def __init__(self):
        self.app = None
        self.reset()

    def reset(self):
        self.requests, self.away, self.stalling = [], False, False

    def wrap(self, app):
        self.app = app
        return self

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.requests.append((scope["method"], scope["path"], scope["client"][1]))
            while self.stalling and scope["path"].startswith("/v1/receipts"):
                await asyncio.sleep(0.01)
            if self.away:
                await send({"type": "http.response.start", "status": 503, "headers": []})
                await send({"type": "http.response.body", "body": b""})
                return
        await self.app(scope, receive, send)

    def posts(self):
        return [path for method, path, _ in self.requests if method == "POST"]


class Project:
    """Calling it runs `registry` in its folder. Its names lie under a prefix of its own."""

    def __init__(self, registry, front, cli, folder):
        self.registry, self.front, self.folder, self._cli = registry, front, folder, cli
        self.prefix = f"p{next(_serial)}"
        self.env = registry.env | {"PATH": step_env()["PATH"]}

    def __call__(self, *words, **env):
        return self._cli(*words, env=self.env | env)

    def add(self, name="step", toml=None, *, language="shell", files=None, approve=True):
        """Publish a step, and return its name and its reference by digest."""
        if language == "node":
            require("node")
        name = f"{self.prefix}/{name}"
        content = SCRIPTS[language] | {"README.md": name} | (files or {})
        digest = self.registry.publish(name, content | ({"step.toml": toml} if toml else {}))
        if approve:
            self.registry.approve(name)
        return name, f"{name}@{digest}"

    @property
    def ran(self):
        mark = self.folder / "ran.txt"
        return mark.read_text().split() if mark.exists() else []

    def refusal(self, *words, code=77, **env):
        """Run a step that must be refused and leave no mark, and return what was printed."""
        before = self.ran
        done = self("run", "--json", *words, **env)
        assert (done.code, self.ran) == (code, before), done
        return done.json

    def receipts(self, name, count):
        """Return a name's receipts, the first to arrive first, once that many have."""
        with self.registry.session() as session:
            wait_until(lambda: len([*session.remote.items("/v1/receipts", name=name)]) >= count)
            return [*session.remote.items("/v1/receipts", name=name)][::-1]


def needs(**steps):
    return "".join(["[needs.steps]\n", *(f'{alias} = "{ref}"\n' for alias, ref in steps.items())])


def shift_clock(monkeypatch, seconds):
    """Set this process's wall clock, and so its server's too, that far from the true time."""
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9 + seconds)


def read_json(path):
    return json.loads(Path(path).read_text())


@pytest.fixture(scope="module")
def fronted_registry():
    from registry.testing.registry import LocalRegistry

    front = Front()
    with LocalRegistry(wrap=front.wrap) as running:
        yield running, front


@pytest.fixture
def project(fronted_registry, cli, tmp_path):
    """A project on a server that the module's tests share."""
    registry, front = fronted_registry
    yield Project(registry, front, cli, tmp_path)
    front.reset()
