import pytest

from registry.core.scripts import choose_entry
from registry.errors import InputError
from tests.support.steps import program_of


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


def test_several_scripts_need_an_entry():
    bundle, step, *_ = program_of({"a.py": "", "b": "#!/bin/sh\n", "c.rs": "#![no_std]"})
    assert choose_entry(bundle, step, "./b").script == "b"
    with pytest.raises(InputError) as refused:
        choose_entry(bundle, step, None)
    assert (refused.value.code, refused.value.details["choices"]) == ("entry_needed", ["a.py", "b"])
