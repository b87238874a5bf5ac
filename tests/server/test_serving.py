"""A server as an operator sees it: settings, workers, metrics, logs and shutting down."""

import http.client
import json
import logging
import socket
import time
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from registry.cli.connecting import open_database
from registry.cli.serving import _next_steps
from registry.client.settings import read_saved
from registry.errors import InputError
from registry.home import find_home
from registry.server.db.engine import Database
from registry.server.db.state import set_restored
from registry.server.log.stored_entries import AFTER_RESTORE
from registry.server.settings import read_settings
from registry.server.telemetry import JsonFormatter
from tests.support.commands import server_process


def saved_token(server):
    while not (token := read_saved(find_home()).registries.get(server.url)):
        time.sleep(0.01)
    return token.token


def log_lines(server):
    return [json.loads(line) for line in server.output.read_text().split("\n") if line[:1] == "{"]


def test_workers_share_their_metrics_and_log_no_secret(tmp_path):
    with server_process(tmp_path, "--workers", 2) as server:
        token = saved_token(server)
        headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
        with httpx.Client(base_url=server.url, headers=headers, verify=False, timeout=60) as client:
            posts = 0
            while len({line["pid"] for line in log_lines(server)}) < 2:
                client.post("/v1/check?code=hush", json={"refs": ["hush"]})
                posts += 1
            client.request("PROPFIND", "/hush")
            client.get("/v1/blobs/hush", headers={"Authorization": "Bearer hush"})
            assert client.get("/metrics", headers={"Authorization": ""}).status_code == 401
            metrics = client.get("/metrics").text
    assert server.process.returncode == 0
    counts = {
        tuple(sample.labels.values()): sample.value
        for family in text_string_to_metric_families(metrics)
        for sample in family.samples
        if sample.name == "registry_requests_total"
    }
    assert counts["POST", "/v1/check", "400"] == posts
    assert counts["other", "other", "404"] == counts["GET", "/v1/blobs/{digest}", "401"] == 1
    assert {"route": "/v1/check", "caller": "token admin"}.items() < log_lines(server)[0].items()
    for secret in ("hush", token):
        assert secret not in metrics + server.output.read_text()


def test_a_request_under_way_is_finished_before_the_server_stops(tmp_path):
    body = json.dumps({"name": "late", "files": [{"path": "a.sh", "text": "true"}]}).encode()
    with server_process(tmp_path) as server:
        address = ("127.0.0.1", urlsplit(server.url).port)
        headers = {"Authorization": f"Bearer {saved_token(server)}", "Expect": "100-continue"}
        with closing(http.client.HTTPConnection(*address)) as connection:
            connection.request(
                "POST", "/v1/versions", None, headers | {"Content-Length": len(body)}
            )
            assert b"100 Continue" in connection.sock.recv(100)
            server.process.terminate()
            with pytest.raises(ConnectionError):  # noqa: PT012
                while True:
                    socket.create_connection(address).close()
                    time.sleep(0.02)
            connection.send(body)
            with connection.getresponse() as response:
                assert response.status == 201
        assert server.process.wait() == 0


@pytest.mark.parametrize(
    "quoted",
    ["sreg_hush", "postgresql://me:hush@db/x", "GET /setup?code=hush", "host=db password=hush"],
)
def test_secrets_that_an_error_quotes_are_left_out(quoted):
    error = (ValueError, ValueError(f"failed:\n{quoted}"), None)
    record = logging.LogRecord("any", logging.ERROR, "", 0, "failed: %s", (quoted,), error)
    line = JsonFormatter().format(record)
    assert "hush" not in line
    assert json.loads(line)["traceback"].startswith("ValueError: failed:")


def test_the_database_is_shown_without_its_password():
    with closing(Database("postgresql://me:hush@localhost/x?password=hush")) as database:
        assert database.redacted_url == "postgresql+psycopg://me:***@localhost/x"


def test_a_password_with_a_bare_at_sign_is_refused_before_it_can_be_logged():
    with pytest.raises(InputError) as refusal:
        Database("postgresql://me:a@hush@localhost/x")
    assert refusal.value.code == "bad_setting"
    assert "%40" in refusal.value.hint


def test_a_stray_comma_makes_nothing_public(monkeypatch):
    monkeypatch.setenv("REGISTRY_PUBLIC_PREFIXES", "Team/*, docs,, ")
    assert read_settings().public_prefixes == ("team", "docs")


@pytest.mark.parametrize(
    ("variable", "value", "named"),
    [
        ("REGISTRY_PUBLIC_PREFIXES", "a b", "REGISTRY_PUBLIC_PREFIXES"),
        ("REGISTRY_WEBHOOK_URL", "ftp://localhost/hush", "REGISTRY_WEBHOOK_URL"),
        ("REGISTRY_WEBHOOK_URL", "http://localhost/hush", "REGISTRY_WEBHOOK_SECRET"),
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, variable, value, named):
    monkeypatch.setenv(variable, value)
    with pytest.raises(InputError, match=f"^{named}: ") as refusal:
        read_settings()
    assert refusal.value.code == "bad_setting"
    assert "hush" not in refusal.value.message


def test_the_first_start_suggests_the_commands_of_the_readme(tmp_path):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    with server_process(tmp_path) as server:
        printed = server.output.read_text().partition("second terminal")[2].partition("\n\n")[0]
    commands = [line.strip().partition("    #")[0] for line in printed.splitlines()[1:]]
    assert len(commands) == 3
    assert [command for command in commands if command not in readme] == []


@pytest.mark.parametrize("url", ["https://192.168.1.5", "http://buildbox", "http://[::1]:8700"])
def test_no_link_is_printed_where_passkeys_cannot_work(monkeypatch, url):
    monkeypatch.setenv("REGISTRY_PUBLIC_URL", url)
    with open_database() as context:
        printed = "\n".join(_next_steps(context, 8700))
    assert "/setup" not in printed
    assert all(each in printed for each in (url, "REGISTRY_PUBLIC_URL=https://", "--ssh-key"))


@pytest.mark.parametrize(
    ("url", "is_suggested"), [("http://localhost:8700", True), ("https://team.example", False)]
)
def test_a_tunnel_is_suggested_only_if_the_link_leads_through_it(monkeypatch, url, is_suggested):
    monkeypatch.setenv("REGISTRY_PUBLIC_URL", url)
    with open_database() as context:
        printed = "\n".join(_next_steps(context, 8700))
    assert f"{url}/setup" in printed
    assert ("ssh -L" in printed) == is_suggested


def test_a_restored_database_is_announced_with_the_next_step(tmp_path):
    with open_database() as context, context.write() as tx:
        set_restored(tx.db, True)
    with server_process(tmp_path) as server:
        assert AFTER_RESTORE in server.output.read_text()
