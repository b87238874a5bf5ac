import pytest

from registry.core.scripts import choose_entry
from registry.errors import InputError
from tests.support.steps import program_of

ENTRY = '[entry.default]\nscript = "run.py"\narguments = '


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('descripton = "x"', "Did you mean 'description'"),
        ('[check]\nname = "x"', "[[check]]"),
        ("description = \u201cx\u201d", "curly quotes"),
        ('[[check]]\nname = "x"\nexit = "1"', "check[1].exit must be a whole number"),
        ('[[check]]\nname = "x"\nexpect = {}', "Did you mean 'expect_files'"),
        ('[[check]]\nname = "x"\nfiles = {"../a" = ""}', "'..' part"),
        ('[entry.default]\nscript = "rum.py"', "Did you mean 'run.py'"),
        ('[needs]\nsteps = {a = "b@approved"}', "must name a digest"),
        ('[needs]\nhosts = ["*.example.com"]', "no wildcards"),
        ('[needs]\nhosts = ["https://example.com"]', "not a host"),
        ('[needs]\nhosts = ["example.com:65536"]', "not a host"),
        ('[needs]\nhosts = ["127.1"]', "not a host"),
        ('[needs]\nhosts = ["a.example"]\n[sandbox]\nnetwork = true', "whole network"),
        ('[needs]\noptional_env = ["AWS_*"]', "needs.optional_env"),
        (ENTRY + '["file"]', "list of tables"),
        (ENTRY + '[{ name = "a", flag = "--a" }]', "not both"),
        (ENTRY + '[{ name = "--a" }]', "not a name"),
        (ENTRY + '[{ name = "a", type = "switch" }]', "takes a flag"),
        (ENTRY + '[{ name = "a", choices = [] }]', "is empty"),
        (ENTRY + '[{ name = "a", many = true }, { name = "b", many = true }]', "cannot be told"),
        (ENTRY + '[{ name = "a", pattern = "(a" }]', "arguments[1].pattern is not valid"),
        (ENTRY + '[{ name = "a", pattern = "(?=a)a" }]', "lookarounds"),
        (ENTRY + '[{ name = "a", pattern = "[z-a]" }]', "not valid"),
        (ENTRY + '[{ name = "a", pattern = "(a{999}){999}" }]', "too large"),
        ('[sandbox]\nwrite = ["../x"]', "not allowed"),
        ('[sandbox]\nwrite = ["$OUT"]', "does not need"),
        ('[[neuter]]\ncheck="x"\nfile="run.py"\nfind="a"\nreplace=""', "no check has that name"),
    ],
)
def test_a_mistake_names_its_fix(text, words):
    with pytest.raises(InputError) as refused:
        program_of({"Step.TOML": text, "run.py": ""})
    assert refused.value.code == "bad_step"
    assert words in f"{refused.value} {refused.value.hint}"


def test_a_host_has_one_spelling_and_port_443_unless_given():
    text = '[needs]\nhosts = ["API.example.com", "api.example.com:443", "db:5432", "[0::1]:80"]'
    hosts = program_of({"step.toml": text}).step.needs.hosts
    assert hosts == (("api.example.com", 443), ("db", 5432), ("::1", 80))


def test_several_scripts_need_an_entry():
    bundle, step, *_ = program_of({"a.py": "", "b": "#!/bin/sh\n", "c.rs": "#![no_std]"})
    assert choose_entry(bundle, step, "./b").script == "b"
    with pytest.raises(InputError) as refused:
        choose_entry(bundle, step, None)
    assert (refused.value.code, refused.value.details["choices"]) == ("entry_needed", ["a.py", "b"])
