import json

import pytest

from registry.content.review.access import access_of
from registry.core.bundle import Bundle, File
from registry.core.step import read_step
from registry.errors import InputError


def with_links(links):
    lines = "".join(f"{json.dumps(a)} = {json.dumps(b)}\n" for a, b in links.items())
    files = [File("bin/x.sh", b""), File("lib/y.sh", b"")]
    return Bundle([*files, File("step.toml", f"[links]\n{lines}".encode())])


def test_a_link_leads_to_a_file_or_a_folder_and_the_review_shows_it():
    links = {"bin/lib": "lib", "z.sh": "lib/y.sh"}
    assert read_step(with_links(links)).links == links
    [files] = [each for each in access_of(None, with_links(links)) if each.kind == "files"]
    assert all(any(a in line and b in line for line in files.lines) for a, b in links.items())


@pytest.mark.parametrize(
    "links",
    [
        *({"a": target} for target in ("..", ".", "", "/", "/etc", "lib/../..", "li", "absent")),
        *({link: "lib"} for link in ("../a", "/a", "", "bin", "BIN/a", "bin/x.sh", "bin/x.sh/a")),
        *({link: "lib"} for link in ("__pycache__", "a/B.PYC", "node_modules/a", ".git")),
        {"a": "lib", "a/b": "bin"},
        {"a": "lib", "b": "a"},
    ],
    ids=str,
)
def test_a_link_that_leaves_the_bundle_or_hides_a_file_is_refused(links):
    with pytest.raises(InputError) as refused:
        read_step(with_links(links))
    assert refused.value.code == "bad_step"
