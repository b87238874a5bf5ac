import json
import time

from playwright.sync_api import expect

from registry.core.bundle import Bundle, File
from registry.core.times import DAY
from registry.server.auth.tokens import OPERATOR
from registry.server.catalogue import publish
from registry.server.log import append, stored_entries
from registry.testing.registry import LocalRegistry
from tests.support import desk
from tests.support.registries import EDITED, HELLO, enrol, head_seq, reasons, set_rule

OK = ("ok", "ok")


def sign_count(visitor):
    return visitor.credentials()[0]["signCount"]


def last_body(registry):
    return stored_entries.entries_before(registry.context, None, 1)[0].statement.body


def open_review(visitor, registry, reference):
    visitor.page.goto(f"{registry.url}/review/{reference}")
    desk.read_through(visitor.page)
    return visitor.page


def test_from_the_set_up_link_to_an_approval(new_visitor):
    with LocalRegistry(person=None) as registry:
        ada, link = new_visitor(), append.create_setup_link(registry.context, OPERATOR)
        ada.page.goto(f"{registry.url}/setup?code=wrong")
        expect(ada.page.locator("main")).to_contain_text("bad_link")
        ada.page.goto(f"{link}&name=A%22da")
        expect(ada.page.get_by_label("Your name")).to_have_value('A"da')
        registry.pin = desk.set_up(ada, link, "Ada Lovelace")
        expect(ada.page.get_by_role("link", name="Add a second key")).to_be_visible()
        registry.publish("hello", HELLO)
        desk.submit(ada.page, "Sign out")

        ada.page.goto(f"{registry.url}/review/hello")
        desk.submit(ada.page, "Sign in with a passkey")
        assert ada.page.url == f"{registry.url}/review/hello"
        assert "Ada Lovelace signed" in desk.approve(ada, ada.page.url)
        assert reasons(registry, "hello") == OK
        ada.page.goto(link)
        expect(ada.page.locator("main")).to_contain_text("already_initialised")


def test_no_presence_no_verification_and_no_passkey_approve_nothing(sqlite_registry, ada):
    sqlite_registry.publish("hello", HELLO)
    page = open_review(ada, sqlite_registry, "hello")
    page.get_by_label("Note").fill("kept")
    ada.override(bad_up=True)
    assert desk.refusal(page, "Approve") == "no_presence"
    ada.override(bad_uv=True)
    assert desk.refusal(page, "Approve") == "no_verification"
    ada.swap_authenticator()
    assert desk.refusal(page, "Approve") == "cancelled"
    expect(page.get_by_label("Note")).to_have_value("kept")
    assert head_seq(sqlite_registry) == 1


def test_approve_waits_until_every_file_has_been_shown(sqlite_registry, ada):
    sqlite_registry.publish("long", {f"{name}.txt": f"{name}\n" * 150 for name in "abc"})
    page = ada.page
    page.goto(f"{sqlite_registry.url}/review/long")
    expect(page.locator("#progress")).to_have_text("0 of 3 changed files shown")
    page.evaluate("scrollTo(0, document.body.scrollHeight)")
    expect(page.locator("#approve")).to_be_in_viewport()
    expect(page.locator(".file").nth(1)).not_to_contain_class("seen")
    assert page.locator("#approve").is_disabled()
    desk.read_through(page)
    expect(page.locator("#approve")).to_be_enabled()


def test_newer_content_during_a_review_is_not_signed(sqlite_registry, ada):
    shown = sqlite_registry.publish("hello", HELLO)
    page = open_review(ada, sqlite_registry, "hello")
    sqlite_registry.publish("hello", EDITED)
    desk.submit(page, "Approve")
    assert [item.digest for item in last_body(sqlite_registry).items] == [shown]
    assert reasons(sqlite_registry, "hello") == ("content_changed", "content_changed")
    assert reasons(sqlite_registry, "hello@approved") == OK


def test_when_the_head_moves_the_page_shows_what_came_in(sqlite_registry, ada):
    sqlite_registry.publish("hello", HELLO)
    sqlite_registry.publish("other", EDITED)
    page = open_review(ada, sqlite_registry, "hello")

    def overtake(route):
        sqlite_registry.revoke("other", "leaks a path")
        route.continue_()

    page.route("**/sign", overtake, times=1)
    assert desk.refusal(page, "Approve") == "head_moved"
    expect(page.locator(".outcome li")).to_contain_text("leaks a path")
    assert reasons(sqlite_registry, "hello") == ("not_approved", "not_approved")
    desk.submit(page, "Sign again")
    assert reasons(sqlite_registry, "hello") == OK


def test_a_refusal_is_lifted_only_once_it_has_been_shown(sqlite_registry, ada, arrive):
    sqlite_registry.publish("hello", HELLO)
    page = open_review(ada, sqlite_registry, "hello")
    other = open_review(arrive(enrol(sqlite_registry, "Bob")), sqlite_registry, "hello")
    assert desk.refusal(page, "Approve") == "stale_change"
    open_review(ada, sqlite_registry, "hello")
    other.get_by_label("Reason for rejecting").fill("writes to ran.txt")
    assert desk.submit(other, "Reject") == "Rejected 1 version of hello."
    before = sign_count(ada)
    assert desk.refusal(page, "Approve") == "stale_review"
    assert sign_count(ada) == before
    assert reasons(sqlite_registry, "hello") == ("rejected", "rejected")

    open_review(ada, sqlite_registry, "hello")
    expect(page.locator(".notice.bad")).to_contain_text("writes to ran.txt")
    desk.submit(page, "Approve")
    assert reasons(sqlite_registry, "hello") == OK


def test_two_of_three_sign_a_batch_of_seventy_with_one_signature_each(sqlite_registry, arrive):
    registry = sqlite_registry
    keys = [enrol(registry, person) for person in ("Bob", "Cat")]
    set_rule(registry, quorum=2)
    for number in range(72):
        bundle = Bundle([File("README.md", b"# Step %d\n" % number)])
        publish.publish(registry.context, OPERATOR, f"step-{number:02}", bundle)

    for key, outcome in zip(keys, ("quorum_pending", "ok"), strict=True):
        visitor = arrive(key, viewport={"width": 800, "height": 2400})
        page, before = visitor.page, sign_count(visitor)
        page.goto(registry.url)
        page.get_by_label("Select step-70").uncheck()
        desk.submit(page, "Review 71 selected")
        page.get_by_label("step-71").uncheck()
        desk.read_through(page)
        desk.submit(page, "Approve 70 with one signature")
        assert sign_count(visitor) == before + 1
        signed = [item.name for item in last_body(registry).items]
        assert signed == [f"step-{number:02}" for number in range(70)]
        assert reasons(registry, "step-69") == (outcome, outcome)
        if outcome == "quorum_pending":
            page.goto(f"{registry.url}/review/step-00")
            expect(page.locator(".facts")).to_contain_text("1 of 2: Bob")
            expect(page.locator("#approve")).to_have_count(0)
    assert reasons(registry, "step-71") == ("not_approved", "not_approved")


def test_renew_roll_back_and_revoke(sqlite_registry, ada):
    registry, page = sqlite_registry, ada.page
    first = registry.publish("hello", HELLO)
    registry.approve("hello")
    second = registry.publish("hello", EDITED)
    registry.approve("hello", expires=int(time.time()) + DAY)

    page.goto(registry.url)
    expect(page.locator("table")).to_contain_text("Renewals due")
    expect(open_review(ada, registry, "hello").get_by_label("Expires")).to_have_value("1d")
    page.get_by_label("Expires").fill("soon")
    assert desk.refusal(page, "Renew") == "bad_time"
    page.get_by_label("Expires").fill("90d")
    desk.submit(page, "Renew")
    assert last_body(registry).expires > time.time() + 89 * DAY
    expect(page.locator("main")).to_contain_text("Nothing waits for review")

    page.goto(f"{registry.url}/catalogue/hello")
    desk.submit(page, page.get_by_role("link", name="Roll back"))
    desk.read_through(page)
    page.get_by_label("Also revoke").check()
    desk.submit(page, "Roll back and approve")
    assert reasons(registry, "hello") == reasons(registry, f"hello@{first}") == OK
    assert reasons(registry, f"hello@{second}") == ("revoked", "revoked")

    page.goto(f"{registry.url}/revoke/hello")
    page.get_by_label("Reason").fill("retired")
    desk.submit(page, "Revoke")
    assert reasons(registry, "hello") == ("revoked", "revoked")


def test_hostile_content_stays_text(sqlite_registry, arrive):
    markup = "</code><img src=/planted onerror=window.ran=1><script>window.ran=1</script>"
    docs = f"{markup}\n\n![a](/planted) [b](javascript:window.ran=1) &#x202E;c\n\n|a|\n|-:|\n|b|\n"
    path = "'\"><img src=planted>.py"
    files = {
        "README.md": docs,
        path: f"x = '{markup}'\n",
        "step.toml": f"description={json.dumps(markup)}",
    }
    digest = sqlite_registry.publish("hostile", files)
    sqlite_registry.revoke("hostile", markup)
    # Without the CSP, escaping alone has to hold.
    page = arrive(sqlite_registry.key, bypass_csp=True).page
    pages = ("review/hostile", "catalogue", "log", f"files/{digest}/README.md", "catalogue/hostile")
    for address in pages:
        page.goto(f"{sqlite_registry.url}/{address}")
        text = page.locator("main").text_content()
        assert markup in text
        assert "\u202e" not in text
        assert page.evaluate("window.ran") is None
        assert page.locator("main :is(img, script, [style], [href^=javascript])").count() == 0
    expect(page.locator("#unapproved-docs")).to_be_visible()


def test_both_views_show_every_changed_line_and_fit_a_phone(sqlite_registry, ada):
    sqlite_registry.publish("hello", {"a.py": "same = 0\nold = 1\n"})
    sqlite_registry.approve("hello")
    sqlite_registry.publish("hello", {"a.py": f"same = 0\nimport socket{' ' * 400}# far\n"})
    page = open_review(ada, sqlite_registry, "hello")
    removed, added = page.locator(".line.removed"), page.locator(".line.added")
    assert removed.bounding_box()["y"] < added.bounding_box()["y"]
    page.get_by_label("Side by side").check()
    assert removed.bounding_box()["y"] == added.bounding_box()["y"]
    page.get_by_role("link", name="a.py:2").click()
    expect(page.locator(".line:target")).to_contain_text("uses the network")

    page.set_viewport_size({"width": 360, "height": 700})
    for address in (
        "review/hello",
        "review",
        "",
        "catalogue",
        "catalogue/hello",
        "log",
        "activity",
    ):
        page.goto(f"{sqlite_registry.url}/{address}")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, address
