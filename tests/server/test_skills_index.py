import io
import tarfile

import httpx
import pytest

from registry.content.bundles.archives import read_archive
from registry.core.bundle import Bundle, File, digest_of
from registry.server.catalogue.skills import _as_skill
from tests.support.registries import HELLO
from tests.support.skill_trees import skill_doc

INDEX = "/.well-known/agent-skills/index.json"
SKILL = {"SKILL.md": skill_doc("pdf"), "scripts/go.sh": "#!/bin/sh\n"}


@pytest.fixture
def anyone(registry):
    with httpx.Client(base_url=registry.url, verify=False, timeout=60) as client:
        yield client


def make_public(registry, *prefixes):
    settings = registry.context.settings
    registry.context.settings = settings.model_copy(update={"public_prefixes": prefixes})


def listed(anyone):
    return {skill["name"]: skill for skill in anyone.get(INDEX).json()["skills"]}


def test_only_approved_public_skills_are_served(registry, anyone):
    for name in ("open/pdf", "opener/private", "open/waiting"):
        digest = registry.publish(name, SKILL)
    registry.publish("open/no-skill", HELLO)
    registry.publish("open/long", SKILL | {"x" * 101: ""})
    registry.approve("open/pdf", "opener/private", "open/no-skill", "open/long")
    assert anyone.get(INDEX).status_code == 404

    make_public(registry, "open")
    edit = registry.publish("open/pdf", SKILL | {"SKILL.md": skill_doc("pdf", "Unapproved")})
    assert anyone.get(INDEX).json()["$schema"].endswith("/0.2.0/schema.json")
    (skill,) = listed(anyone).values()
    assert (skill["name"], skill["description"]) == ("pdf", "Does one thing")
    url, archive = skill["url"], anyone.get(skill["url"]).content
    assert digest_of(archive) == skill["digest"]
    assert read_archive(io.BytesIO(archive)).digest == digest
    assert archive[4:8] == bytes(4)
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        assert [(each.name, each.mtime, each.uid) for each in tar] == [(p, 0, 0) for p in SKILL]

    others = [url.replace("open/pdf", name) for name in ("opener/private", "open/waiting")]
    for hidden in (*others, url.replace(digest[7:], edit[7:])):
        assert anyone.get(hidden).status_code == 404
    registry.revoke("open/pdf")
    assert (listed(anyone), anyone.get(url).status_code) == ({}, 404)


@pytest.mark.parametrize(
    ("doc", "is_listed"),
    [
        ("---\nname: a\ndescription: Does it\n---\n", True),
        ("\ufeff---\r\nname: a\r\ndescription: Does it\r\n---\r\n", True),
        ("---\ndescription: Does it\n---\n", False),
        ("---\nname: a\n---\nDoes it\n", False),
        ("---\nname: [a]\ndescription: Does it\n---\n", False),
        ("---\nname: a\ndescription: Use when: asked\n---\n", False),
        ("---\nname: a\ndescription: Does it\n", False),
        ("\n---\nname: a\ndescription: Does it\n---\n", False),
        ("# A\n\nDoes it\n", False),
    ],
)
def test_a_skill_that_clients_cannot_read_is_not_listed(doc, is_listed):
    assert bool(_as_skill(Bundle([File("SKILL.md", doc.encode(), False)]))) == is_listed


def test_a_revocation_does_not_hand_a_label_to_another_skill(registry, anyone):
    make_public(registry, "")
    for name in ("a/my_pdf", "b/my.pdf"):
        registry.publish(name, SKILL)
    registry.approve("a/my_pdf", "b/my.pdf")
    _, second = listed(anyone)
    registry.revoke("a/my_pdf")
    assert list(listed(anyone)) == [second]
    assert second.startswith("my-pdf-")
