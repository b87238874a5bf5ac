"""A review opens with the permissions of a step, and marks what has widened."""

import re

import pytest

from registry.content.review.access import access_of
from registry.core.bundle import Bundle, File

CLOSED = '[needs]\nenv = ["OLD", "KEPT"]\n[sandbox]\n'
OPEN = '[needs]\nenv = ["KEPT", "DEPLOY_TOKEN"]\n[sandbox]\nnetwork = true\n'


def files(toml):
    return {"post.sh": "#!/bin/sh\n", "step.toml": toml}


def bundle(toml):
    return Bundle(File(path, text.encode()) for path, text in files(toml).items())


def takes(*arguments, entry="default"):
    listed = ", ".join(f"{{ {each} }}" for each in arguments)
    return f'[entry.{entry}]\nscript = "post.sh"\narguments = [{listed}]\n'


ANY = takes().replace("[]", '"any"')
HOST = '[needs]\nhosts = ["a.example"]\n'
TEXT, PATH, SWITCH = 'name = "a"', 'name = "a", type = "path"', 'flag = "-n", type = "switch"'
NEEDED = "a@sha256:" + "0" * 64
WIDER = [("arguments", "default")]


@pytest.mark.parametrize(
    ("old", "new", "widened"),
    [
        (CLOSED, OPEN, [("hosts", "*"), ("variables", "DEPLOY_TOKEN")]),
        (CLOSED, '[needs]\nenv = ["KEPT"]\noptional_env = ["OLD"]\n[sandbox]\n', []),
        ("[sandbox]\n", "", [("files", "*"), ("hosts", "*")]),
        ("[broken", "[needs]\noptional_env = ['A']", [("variables", "A")]),
        ("", "[sandbox]\nnetwork = true", [("hosts", "*")]),
        (HOST, HOST.replace("example", "example:22"), [("hosts", "a.example:22")]),
        (OPEN, HOST + "[sandbox]", []),
        ("[sandbox]\nwrite = ['a']", "[sandbox]\nwrite = ['a/b', 'ab']", [("files", "ab")]),
        ("", "[sandbox]\nwrite = ['a']\nread = ['.env']", [("files", ".env")]),
        ("", f'needs.steps.a = "{NEEDED}"', [("variables", NEEDED)]),
        ("", takes(TEXT), []),
        (CLOSED, takes(TEXT) + CLOSED, WIDER),
        (takes(), "", [("arguments", "*")]),
        (takes(), takes() + takes(entry="other"), [("arguments", "other")]),
        (takes(TEXT), ANY, WIDER),
        (ANY, takes(TEXT), []),
        (takes(TEXT), takes(PATH + ', description = "A file"'), []),
        (takes(PATH), takes(TEXT), WIDER),
        (takes(TEXT), takes(TEXT, SWITCH), WIDER),
        (takes(TEXT), takes(TEXT + ", many = true"), WIDER),
        (takes(TEXT), takes(TEXT + ', pattern = "-.*"'), WIDER),
        (takes(TEXT + ', pattern = "a"'), takes(TEXT + ', pattern = "a+"'), WIDER),
        (takes(TEXT + ', choices = ["x", "y"]'), takes(TEXT + ', choices = ["x"]'), []),
        (takes(TEXT + ', choices = ["x"]'), takes(TEXT + ', choices = ["x", "y"]'), WIDER),
        (takes(SWITCH + ", required = true"), takes(), WIDER),
        (takes(PATH, 'name = "b"'), takes('name = "b"', PATH), WIDER),
    ],
)
def test_only_what_has_widened_is_marked(old, new, widened):
    access = access_of(bundle(old), bundle(new))
    assert [(each.kind, each.subject) for line in access for each in line.widened] == widened


def test_hidden_characters_in_permissions_are_escaped():
    toml = takes(TEXT + ', choices = ["\\u202e"]') + '[sandbox]\nwrite = ["a\\nHosts: None"]'
    for access in access_of(bundle(takes() + "[sandbox]"), bundle(toml)):
        assert "".join([*access.lines, *(each.text for each in access.widened)]).isprintable()


def test_docs_alone_ask_for_nothing():
    assert access_of(None, Bundle([File("SKILL.md", b"Be brief.\n")])) == []


def test_the_page_and_the_terminal_show_the_same_change(sqlite_registry, sqlite_pages, cli):
    sqlite_registry.publish("post", files(CLOSED))
    sqlite_registry.approve("post")
    sqlite_registry.publish("post", files(OPEN))
    page = sqlite_pages.get("/review/post", follow_redirects=True).text
    section = re.search(r'(?s)<section class="notice warn" data-access>.*?</section>', page)[0]
    for shown in (section, cli("diff", "post", env=sqlite_registry.env).out.split("\n==")[0]):
        assert "DEPLOY_TOKEN, KEPT" in shown
        assert re.search(r"(?i)widened.*DEPLOY_TOKEN", shown)
        assert re.search(r"(?i)widened.*the whole network", shown)
    assert page.index("data-access") < page.index('class="file')


def test_search_show_and_the_page_give_the_arguments(sqlite_registry, sqlite_pages, cli):
    toml = takes('name = "zone", pattern = "z[0-9]+", description = "Which one"', SWITCH)
    sqlite_registry.publish("post", files(toml))
    sqlite_registry.approve("post")
    texts = [cli(command, "post", env=sqlite_registry.env).out for command in ("search", "show")]
    for shown in (*texts, sqlite_pages.get("/catalogue/post").text):
        assert "ZONE [-n]" in shown
        assert re.search(r"z\[0-9\]\+.*Which one", shown)
