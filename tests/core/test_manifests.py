"""Whether a bundle names packages does not depend on how its files are encoded."""

import pytest

from registry.core.bundle import File
from registry.core.manifests import read_requirements

WIDE = [f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", *WIDE])
@pytest.mark.parametrize("lines", [(), ("six==1.17.0", "-r café.txt")])
def test_requirements_read_alike_in_any_usual_encoding(encoding, lines):
    text = "\r\n".join(["# café", *lines, ""])
    assert read_requirements(File("requirements.txt", text.encode(encoding))) == lines
