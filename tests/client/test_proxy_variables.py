"""Proxy variables as curl reads them, the way out of a sandbox, and redirects."""

from contextlib import closing

import pytest

from registry.client.http import HttpApi
from registry.client.proxies import proxy_for, sandbox_proxy_for
from registry.client.transport import HttpTransport
from registry.errors import InputError, UnreachableError
from tests.support.databases import free_port
from tests.support.stub_servers import answering

A, B = "http://a.test:1", "http://b.test:2"
PLAIN, TLS = "http://r.corp.test:8700", "https://r.corp.test"


@pytest.mark.parametrize(
    ("url", "env", "expected"),
    [
        (PLAIN, {"http_proxy": A, "all_proxy": B}, A),
        (PLAIN, {"HTTP_PROXY": A}, None),
        (PLAIN, {"http_proxy": "", "ALL_PROXY": B}, B),
        (PLAIN, {"https_proxy": A}, None),
        (TLS, {"https_proxy": A, "HTTPS_PROXY": B}, A),
        (TLS, {"HTTPS_PROXY": "a.test:1"}, A),
        (TLS, {"HTTPS_PROXY": "HTTP://a.test/"}, "http://a.test:1080"),
        (TLS, {"all_proxy": A, "NO_PROXY": "*"}, None),
        (TLS, {"all_proxy": A, "NO_PROXY": "x, .CORP.test."}, None),
        (TLS, {"all_proxy": A, "NO_PROXY": "orp.test,*.corp.test"}, A),
        (TLS, {"all_proxy": A, "NO_PROXY": "corp.test", "no_proxy": "x"}, A),
        ("http://10.1.2.3", {"all_proxy": A, "no_proxy": "x,10.0.0.0/8"}, None),
        ("http://10.1.2.3", {"all_proxy": A, "no_proxy": "2.3,10.2.0.0/16"}, A),
        ("http://[fd00::1]", {"all_proxy": A, "no_proxy": "fd00::/8"}, None),
        ("http://127.0.0.2", {"all_proxy": A}, None),
    ],
)
def test_which_proxy_is_used(monkeypatch, url, env, expected):
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert proxy_for(url) == expected


@pytest.mark.parametrize("value", ["socks5://u:secret@a.test", "http://a.test:port", "http://"])
def test_an_unusable_proxy_is_named_by_its_variable(monkeypatch, value):
    monkeypatch.setenv("ALL_PROXY", value)
    with pytest.raises(InputError, match="ALL_PROXY") as caught:
        proxy_for(TLS)
    assert "secret" not in caught.value.message


@pytest.mark.parametrize("leads_there", [True, False])
def test_a_sandboxs_proxy_gets_the_token_only_if_it_leads_to_the_server(monkeypatch, leads_there):
    url, seen = f"http://127.0.0.1:{free_port()}", []

    def proxy(request):
        seen.append((request.path, request.headers["Authorization"]))
        return (200, {"status": "ok"}) if leads_there else (502, b"")

    with answering(proxy) as address:
        monkeypatch.setenv("HTTP_PROXY", address)
        monkeypatch.setenv("NO_PROXY", "localhost,127.0.0.1")
        with closing(HttpApi(url, "token", HttpTransport(url))) as api:
            if leads_there:
                assert api.get("/v1/status") == {"status": "ok"}
                assert seen.pop() == (f"{url}/v1/status", "Bearer token")
            else:
                with pytest.raises(UnreachableError):
                    api.get("/v1/status")
    assert seen == [(f"{url}/healthz", None)]


def test_a_remote_proxy_is_no_way_to_loopback(monkeypatch):
    monkeypatch.setenv("http_proxy", A)
    assert proxy_for("http://localhost:1") is sandbox_proxy_for("http://localhost:1") is None


def test_a_redirect_says_where_it_led():
    def redirect(request):
        end = request.end_headers
        request.end_headers = lambda: (request.send_header("Location", "/sso/in?s=secret"), end())
        return 307, b""

    with (
        answering(redirect) as url,
        closing(HttpApi(url, None, HttpTransport(url))) as api,
        pytest.raises(UnreachableError, match=r"307.*/sso/in'"),
    ):
        api.get("/v1/status")
