"""A review states the secrets and the network that a step asks for, and marks a change."""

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


@pytest.mark.parametrize(
    ("old", "new", "changes"),
    [
        (CLOSED, OPEN, ["now asks for DEPLOY_TOKEN; no longer asks for OLD", "before, none"]),
        (CLOSED, '[needs]\nenv = ["KEPT", "OLD"]\n[sandbox]\n', [None, None]),
        ("[sandbox]\n", "", [None, "before, none"]),
        ("[broken", "[needs]\nenv = ['A']", ["now asks for A", None]),
    ],
)
def test_only_a_real_change_is_marked(old, new, changes):
    assert [line.change for line in access_of(bundle(old), bundle(new))] == changes


def test_docs_alone_ask_for_nothing():
    assert access_of(None, Bundle([File("SKILL.md", b"Be brief.\n")])) == []


def test_the_page_and_the_terminal_show_the_same_change(sqlite_registry, sqlite_pages, cli):
    sqlite_registry.publish("post", files(CLOSED))
    sqlite_registry.approve("post")
    sqlite_registry.publish("post", files(OPEN))
    page = sqlite_pages.get("/review/post", follow_redirects=True).text
    section = re.search(r'(?s)<section class="notice warn" data-access>.*?</section>', page)[0]
    for shown in (section, cli("diff", "post", env=sqlite_registry.env).out):
        assert "DEPLOY_TOKEN, KEPT" in shown
        assert re.search(r"(?i)changed.*now asks for DEPLOY_TOKEN", shown)
        assert re.search(r"(?is)wanted.*changed.*before, none", shown)
