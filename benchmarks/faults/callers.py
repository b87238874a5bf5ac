"""Callers that never retry, so that every answer of the server is seen as it was given."""

import json
import secrets
import time
from contextlib import closing
from typing import Any, NamedTuple, Self
from urllib.parse import urlsplit

from benchmarks.faults.command import Site
from registry.client.connection import Request
from registry.client.settings import read_saved
from registry.client.transport import HttpTransport
from registry.content.schemas.receipt import Receipt, ReceiptApproval, ReceiptSeconds
from registry.core.log import Log
from registry.core.signatures import LOG_NAMESPACE
from registry.core.statements import NONCE_BYTES, Approve, Genesis, LogEntry, Signer, Statement
from registry.core.times import format_time
from registry.home import Home
from registry.sdk.approve import signer_for
from registry.server.auth.sessions import open_session
from registry.server.context import Context
from registry.server.settings import ServerSettings
from registry.testing.keys import SoftwareKey


class Reply(NamedTuple):
    status: int
    json: Any

    @property
    def ok(self) -> bool:
        return self.status in (200, 201)

    @property
    def code(self) -> str | None:
        return None if self.json is None else self.json.get("code")

    def required(self) -> Any:
        if not self.ok:
            raise RuntimeError(f"The server answered {self.status}: {self.json}")
        return self.json


class Caller:
    """One connection, for one thread."""

    def __init__(self, url: str, token: str) -> None:
        self.url, self.token = url, token
        self._transport = HttpTransport(url)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._transport.close()

    def send(self, method: str, target: str, body: Any = None, token: str | None = None) -> Reply:
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {token or self.token}"}
        status, answer, _ = self._transport.send(Request(method, target, headers, data))
        return Reply(status, json.loads(answer) if answer.startswith(b"{") else None)

    def check(self, name: str, token: str | None = None) -> Reply:
        return self.send("GET", f"/v1/check?ref={name}", token=token)

    def publish(self, name: str, files: dict[str, str]) -> Reply:
        listed = [{"path": path, "text": text} for path, text in files.items()]
        return self.send("POST", "/v1/versions", {"name": name, "files": listed})

    def revoke(self, name: str) -> Reply:
        return self.send("POST", "/v1/refusals", {"refs": [name], "reason": "a fault test"})

    def report(self, digest: str, fingerprint: str) -> Reply:
        result = {"digest": digest, "fingerprint": fingerprint, "health": "healthy"}
        return self.send("POST", "/v1/health", result)


class Approver:
    """Ada, who signs with a software key and verifies the log for herself."""

    def __init__(self, key: SoftwareKey, log: Log) -> None:
        self.key, self.log = key, log

    @classmethod
    def first(cls, caller: Caller) -> "Approver":
        key = SoftwareKey()
        body = Genesis(secrets.token_bytes(NONCE_BYTES), key.key)
        data = Statement(None, 1, None, Signer("Ada", key.key.id), int(time.time()), body).encode()
        entry = LogEntry(data, key.sign(LOG_NAMESPACE, data))
        caller.send("POST", "/v1/log", entry.to_json()).required()
        return cls(key, Log.replay(entry.hash, [entry]))

    def catch_up(self, caller: Caller) -> None:
        """Follow the server's log. One that has forked raises a TrustError."""
        while items := caller.send("GET", f"/v1/log?after={self.log.head.seq}").required()["items"]:
            self.log = self.log.extended(
                LogEntry(item["statement"].encode(), item["signature"]) for item in items
            )

    def approve(self, caller: Caller, name: str, digest: str) -> Reply:
        self.catch_up(caller)
        entry = signed_approval(self.log, self.key, name, digest)
        return caller.send("POST", "/v1/log", entry.to_json())

    def release(self, caller: Caller, name: str) -> str:
        """Publish a script under this name, approve it, and return its digest."""
        digest: str = caller.publish(name, {"a.sh": f"echo {name}\n"}).required()["digest"]
        self.approve(caller, name, digest).required()
        return digest


def signed_approval(log: Log, key: SoftwareKey, name: str, digest: str) -> LogEntry:
    body = Approve(log.trust.last_change, (log.item_for(name, digest, digest),), "", None)
    data = log.draft(signer_for(log, key), body, time.time())
    return LogEntry(data, key.sign(LOG_NAMESPACE, data))


def receipt_of(identity: str, name: str, digest: str, caller: str = "ci@box") -> dict[str, Any]:
    """Return a receipt with all that a real run's has."""
    return Receipt(
        id=identity,
        name=name,
        caller=caller,
        started_at=format_time(time.time()),
        outcome="succeeded",
        exit_code=0,
        digest=digest,
        entry="hello.sh",
        approvals=(ReceiptApproval(by="Ada", seq=2),),
        head_seq=2,
        input_fingerprint=digest,
        seconds=ReceiptSeconds(
            lookup=0.0041, verification=0.0023, startup=0.0012, execution=0.0031
        ),
    ).to_json()


def session_cookie(site: Site, caller: Caller, approver: Approver) -> str:
    """Open a browser session for the approver, directly in the database."""
    with closing(Context(ServerSettings(database_url=site.database_url))) as context:
        secret = open_session(context, caller.url, approver.key.key.id)
    return f"registry-session-{urlsplit(caller.url).port}={secret}"


def admin_token(site: Site) -> str:
    """Return the token that the first server saved."""
    (saved,) = read_saved(Home.at(site.folder / "home")).registries.values()
    assert saved.token is not None
    return saved.token
