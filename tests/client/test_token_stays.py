"""A token goes only to the address that it was saved or set for."""

import pytest

from registry import Client, RegistryError
from registry.client.settings import save
from registry.home import find_home
from tests.support.databases import free_port
from tests.support.stub_servers import answering

PIN = "sha256:" + "0" * 64


@pytest.fixture
def sent():
    return []


@pytest.fixture
def elsewhere(sent):
    def refuse(request):
        sent.append(request.headers["Authorization"])
        return 401, {"code": "unauthorized", "detail": "No."}

    with answering(refuse) as url:
        yield url


@pytest.fixture
def own():
    url = f"http://127.0.0.1:{free_port()}"
    save(find_home(), url, token="saved", pin=PIN, usual=True)
    return url


@pytest.mark.parametrize("token", [None, "given"])
def test_a_runner_service_never_gets_the_saved_token(cli, own, elsewhere, sent, monkeypatch, token):
    monkeypatch.setenv("REGISTRY_RUNNER", elsewhere)
    monkeypatch.setenv("REGISTRY_TOKEN", token or "")
    assert cli("run", "x", "--json").json["code"] == "unauthorized"
    assert ("runner", "unauthorized") in [
        (each["check"], each["code"]) for each in cli("doctor", "--json").json["findings"]
    ]
    with Client() as client, pytest.raises(RegistryError) as caught:
        client.run("x")
    assert caught.value.code == "unauthorized"
    assert set(sent) - {None} == ({"Bearer given"} if token else set())


def test_the_variables_token_stays_with_the_variables_url(cli, own, elsewhere, sent, monkeypatch):
    monkeypatch.setenv("REGISTRY_URL", own)
    monkeypatch.setenv("REGISTRY_TOKEN", "given")
    with Client(elsewhere) as client, pytest.raises(RegistryError):
        client.search()
    assert cli("login", elsewhere, "--pin", PIN, stdin="typed\n").code == 77
    assert sent == [None, "Bearer typed"]
