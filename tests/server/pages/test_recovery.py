from tests.support import desk
from tests.support.recovery import openssh_verifies
from tests.support.registries import HELLO


def test_a_lost_quorum_then_a_restore_then_an_export(sqlite_site, new_visitor, tmp_path):
    site, ada, cat = sqlite_site, new_visitor(), new_visitor()
    url = site.registry.url
    site.registry.publish("hello", HELLO)
    desk.give_passkey(ada, site.registry.key)
    desk.sign_in(ada, url)
    desk.approve(ada, f"{url}/review/hello")
    assert site.reasons("hello") == ("ok", "ok")

    link = site.cli("reset-trust", "--json", "--pin", site.registry.pin).json["link"]
    new_pin = desk.set_up(cat, link, "Cat")
    ada.page.goto(url)
    assert "/sign-in" in ada.page.url
    assert site.reasons("hello") == ("not_approved", "wrong_registry")
    site.registry.pin = new_pin
    assert site.reasons("hello") == ("not_approved",) * 2

    file = site.back_up()
    desk.approve(cat, f"{url}/review/hello")
    assert site.reasons("hello") == ("ok", "ok")
    site.restore(file)
    cat.page.goto(url)
    assert "/sign-in" in cat.page.url
    assert desk.refusal(cat.page, "Sign in with a passkey") == "restore_unconfirmed"
    assert site.cli("log", "push").code == 0
    site.confirm()
    desk.sign_in(cat, url)
    assert site.reasons("hello") == ("ok", "ok")

    assert site.cli("log", "export", "export").code == 0
    assert openssh_verifies(tmp_path / "export", 2)
