"""The Python reference: its examples run, and its tables name all that is exported."""

import dataclasses
import re

import registry
from tests.support.manual import examples, page


def test_the_examples_run(script_registry, capsys):
    guide = examples("docs/reference/python.md")

    def run(label):
        names = {}
        exec(guide.pop(label), names)
        return capsys.readouterr().out, names

    assert script_registry.url in run("publish")[0]
    script_registry.approve("team/greet")
    assert run("run")[0] == "Greets someone by name.\n0 hello world\n\n"
    assert run("asyncio")[0] == "hello Ada\nhello Bob\n"
    run("fixture")[1]["test_a_revoked_step_does_not_run"](script_registry)
    assert not guide


def test_every_export_and_field_is_documented():
    text = page("python.md")
    for name in registry.__all__:
        assert f"`{name}`" in text
        if dataclasses.is_dataclass(kind := getattr(registry, name)):
            row = re.search(rf"^\| `{name}` \|(.*)", text, re.MULTILINE)[1]
            members = {field.name for field in dataclasses.fields(kind)} | set(dir(kind))
            assert set(re.findall(r"`(\w+)`", row)) == {m for m in members if m[0] != "_"}
