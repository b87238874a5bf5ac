"""A real server and a real runner agree with the model over random histories."""

import time
from contextlib import ExitStack

import httpx
import pytest

from registry.client.verifier import check
from registry.core.bundle import Bundle, File
from registry.core.names import parse_reference
from registry.core.statements import LogEntry
from registry.core.verdict import Decision
from registry.errors import RegistryError
from registry.testing.registry import LocalRegistry
from tests.support.databases import KINDS
from tests.support.history import History
from tests.support.random_histories import play

TEXTS = {Bundle([File("README.md", text.encode())]).digest: text for text in ("1", "2", "3")}


class Served(History):
    """A history whose every change goes through a server on a database of its own."""

    versions = tuple(TEXTS)
    has_clock = False

    def __init__(self, database_url):
        super().__init__()
        self.now, self.answered = int(time.time()), {}
        with ExitStack() as stack:
            registry = stack.enter_context(LocalRegistry(database_url, person=None))
            headers = {"Authorization": f"Bearer {registry.token}"}
            client = httpx.Client(base_url=registry.url, headers=headers, timeout=60)
            self.http = stack.enter_context(client)
            self.post("/v1/log", self.entries[0].to_json())
            registry.pin = self.pin
            self.runner = stack.enter_context(registry.session())
            self.close = stack.pop_all().close

    def post(self, path, body):
        self.answered.clear()
        response = self.http.post(path, json=body)
        assert response.status_code < 500, response.text
        for entry in self.http.get("/v1/log", params={"after": self.seq}).json()["items"]:
            super().append(LogEntry.from_json(entry))
        if response.is_error:
            raise RegistryError(response.text, code=response.json()["code"])

    def append(self, entry):
        self.post("/v1/log", entry.to_json())

    def publish(self, digest, name):
        files = [{"path": "README.md", "text": TEXTS[digest]}]
        self.post("/v1/versions", {"name": name, "files": files})

    def refuse(self, digest, name, label):
        self.post("/v1/refusals", {"refs": [f"{name}@{digest}"], "reason": "No", "label": label})

    def answers(self, name, references):
        if name not in self.answered:
            served = self.http.post("/v1/check", json={"refs": references}).json()["verdicts"]
            self.answered[name] = (
                [Decision(each["reason"], name, digest=each["digest"]) for each in served],
                [check(self.runner, parse_reference(each)) for each in references],
            )
        return self.answered[name]


@pytest.mark.parametrize("kind", KINDS)
def test_server_and_runner_agree_with_the_model(kind, new_database):
    seen = play(lambda: Served(new_database(kind)), histories=4, steps=25)
    assert {"ok", "not_approved", ("Approve", True)} <= set(seen)
