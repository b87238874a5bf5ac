import time

import pytest

from registry.client.settings import load_settings
from registry.core.times import format_time
from registry.runner.remote.call import Runner
from registry.sdk.doctor import (
    Account,
    address_problem,
    protection,
    service_finding,
    transport_findings,
)
from registry.server.db.state import set_restored
from registry.testing.registry import LocalRegistry
from tests.support.registries import enrol
from tests.support.stub_servers import answering

AGENT = Account(54321, {54321})


def complaints(done):
    """Whether a sandbox starts depends on the machine, and has a test of its own."""
    findings = (f for f in done.json["findings"] if f["check"] != "sandbox")
    return {f["code"]: f["level"] for f in findings if f["level"] != "ok"}


def test_a_lone_key_a_missing_pin_and_an_unconfirmed_restore(sqlite_registry, cli):
    env = sqlite_registry.env
    done = cli("doctor", "--json", env=env)
    assert (done.code, complaints(done)) == (0, {"lone_key": "warning"})
    assert done.json["protection"]["level"] == "same_user"
    enrol(sqlite_registry, "Ada")
    assert complaints(cli("doctor", "--json", env=env)) == {}
    with sqlite_registry.context.write() as tx:
        set_restored(tx.db, True)
    done = cli("doctor", "--json", env=env | {"REGISTRY_PIN": ""})
    assert (done.code, set(complaints(done))) == (1, {"no_pin", "restore_unconfirmed"})
    done = cli("doctor", "--json", env=env | {"REGISTRY_TOKEN": "wrong"})
    assert complaints(done) == {"unauthorized": "problem"}


def test_a_proxy_that_replaces_the_host(cli):
    def proxy(app):
        async def forward(scope, receive, send):
            headers = [(k, b"backend" if k == b"host" else v) for k, v in scope.get("headers", ())]
            await app(scope | {"headers": headers}, receive, send)

        return forward

    with LocalRegistry(wrap=proxy) as registry:
        assert complaints(cli("doctor", "--json", env=registry.env))["wrong_proxy"] == "problem"


@pytest.mark.parametrize(("skew", "level"), [(200, "warning"), (-4000, "problem")])
def test_clock_skew_and_a_public_url_that_gets_no_token(cli, skew, level):
    tokens = []

    def elsewhere(request):
        tokens.append(request.headers.get("Authorization"))
        return 200, b"<h1>Welcome</h1>"

    with answering(elsewhere) as public_url:
        status = {"public_url": public_url, "time": format_time(time.time() + skew)}
        with answering(lambda _: (200, status)) as url:
            done = cli("doctor", "--json", env={"REGISTRY_URL": url, "REGISTRY_TOKEN": "secret"})
    assert complaints(done)["clock_skew"] == level
    assert complaints(done)["wrong_public_url"] == "problem"
    assert tokens == [None]


@pytest.mark.parametrize(
    ("url", "public_url"),
    [
        ("https://registry.test", "http://localhost:8700"),
        ("http://localhost:8700", "http://127.0.0.1:8700"),
        ("http://localhost:8700", "http://registry.test"),
    ],
)
def test_public_urls_that_cannot_work(url, public_url):
    assert address_problem(url, public_url).code == "wrong_public_url"
    assert address_problem(url, "https://registry.test") is None


def test_a_token_in_the_clear():
    def codes(url):
        return [each.code for each in transport_findings(load_settings(url=url, token="t"))]

    assert codes("http://registry.test") == codes("http://localhost.test") == ["plain_http"]
    assert codes("https://registry.test") == codes("http://[::1]:8700") == []


def test_a_token_in_the_clear_to_a_runner_service(monkeypatch):
    monkeypatch.setattr(Runner, "status", lambda _: {"caller": "token:ci", "rules": []})
    addresses = ["HTTP://runner.test", "https://runner.test", "http://localhost:1", "unix:/x"]
    codes = [service_finding(Runner(address, "t"))[0].code for address in addresses]
    assert codes == ["plain_http", "ok", "ok", "ok"]


def test_protection_goes_by_who_can_change_the_runner_and_the_pins(tmp_path):
    pins, package = tmp_path / "etc/pins", tmp_path / "lib/registry"
    module = package / "gate.py"
    for file in (pins, module):
        file.parent.mkdir(parents=True)
        file.touch()
    assert protection(AGENT, pins, [package]).level == "out_of_reach"
    for path in (pins, pins.parent, module, package.parent):
        mode = path.stat().st_mode
        path.chmod(0o777)
        (gap,) = protection(AGENT, pins, [package]).gaps
        assert gap.endswith(f" {path}.")
        path.chmod(mode)
    module.chmod(0o464)
    in_its_group = Account(AGENT.uid, {module.stat().st_gid})
    for account in (in_its_group, Account(module.stat().st_uid, ()), Account(0, ())):
        assert protection(account, pins, [package]).level == "same_user"
    assert protection(AGENT, tmp_path / "absent", [package]).level == "same_user"
