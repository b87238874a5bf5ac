"""The desk from set-up to revocation: in Firefox, and in Chromium over HTTPS behind nginx."""

from registry.server.auth.tokens import OPERATOR
from registry.server.log import append
from registry.testing.registry import LocalRegistry
from tests.support import desk
from tests.support.databases import free_port
from tests.support.registries import HELLO, reasons
from tests.support.tls import behind_nginx

LOADED_IN_PARTS = HELLO | {"long.txt": "".join(f"line {n}\n" for n in range(1100))}


def test_in_firefox(firefox):
    with LocalRegistry(person=None) as registry:
        firefox.goto(append.create_setup_link(registry.context, OPERATOR))
        firefox.type("input[name=person]", "Ada")
        firefox.click("main button.primary")
        registry.pin = firefox.text("#pin code")
        registry.publish("hello", LOADED_IN_PARTS)

        firefox.send("WebDriver:DeleteAllCookies")
        firefox.goto(f"{registry.url}/review/hello")
        firefox.click("main button.primary")
        firefox.find("#progress[data-left]")
        firefox.find("#approve:disabled")
        firefox.evaluate(desk.READ_THROUGH)
        firefox.click("#approve:enabled")
        assert "Ada signed" in firefox.text("#flash:not(:empty)")
        assert reasons(registry, "hello") == ("ok", "ok")

        firefox.goto(f"{registry.url}/revoke/hello")
        firefox.type("[name=reason]", "leaks a path")
        firefox.click("main button.danger")
        assert "Revoked" in firefox.text("#flash:not(:empty)")
        assert reasons(registry, "hello") == ("revoked", "revoked")


def test_over_https_behind_nginx(new_visitor, certificate):
    url = f"https://localhost:{(port := free_port())}"
    with (
        LocalRegistry(person=None, public_url=url) as registry,
        behind_nginx(registry, certificate, port),
    ):
        ada = new_visitor(ignore_https_errors=True)
        registry.pin = desk.set_up(ada, append.create_setup_link(registry.context, OPERATOR))
        registry.publish("hello", LOADED_IN_PARTS)
        desk.submit(ada.page, "Sign out")
        desk.sign_in(ada, url)
        assert [cookie["secure"] for cookie in ada.context.cookies()] == [True]
        assert "Ada signed" in desk.approve(ada, f"{url}/review/hello")
        assert reasons(registry, "hello") == ("ok", "ok")
