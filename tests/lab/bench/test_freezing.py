"""What freezing accepts and refuses, and the mistakes that people make in bench.toml."""

import json

import pytest
from sqlalchemy import update

from registry.lab.bench.config import read_bench
from registry.server.bench.store import cohorts
from tests.support.benches import PROMPT_ARMS, TOP, asking, new_is_right, refused

VALID = f'{TOP}varies = ["prompt"]\n{PROMPT_ARMS}'


def nothing_frozen(bench):
    stored = list(bench.session.api.cohorts())
    return not stored and not (bench.folder / "bench.lock").exists()


@pytest.mark.parametrize(
    ("old", "new", "key", "fix"),
    [
        ("evaluator", "judge", "judge", "Did you mean 'evaluator'?"),
        ('"judge"', '"./judge"', "evaluator", "not a path"),
        ('"trial"', '"My Trial"', "name", "a-z 0-9"),
        ('varies = ["prompt"]', "", "varies", 'varies = ["prompt"]'),
        ('["prompt"]', '["prompts"]', "varies", "Did you mean 'prompt'?"),
        ("varies", 'baseline = "olde"\nvaries', "baseline", "Did you mean 'old'?"),
        ("varies", 'repeats = "3"\nvaries', "repeats", "without quotes"),
        ("varies", 'effects = "live"\nvaries', "effects", "stand-ins, real"),
        ("varies", "budgets.timeout = 5\nvaries", "budgets.timeout", "Did you mean 'seconds'?"),
        ('[arms.new]\ngraph = "new.toml"', "", "arms", "[arms.NAME]"),
        ('graph = "new.toml"', "", "arms.new", "graph, step, function, agent"),
        ('graph = "new.toml"', 'graph = "a"\nstep = "b"', "arms.new", "one of"),
        ('graph = "new.toml"', 'function = "a.parse"', "arms.new.function", "FILE.py:NAME"),
        ('"new.toml"', '"new.toml"\nargs = []', "arms.new.args", "graph, models, replies"),
    ],
)
def test_a_mistake_names_the_key_and_the_fix(tmp_path, old, new, key, fix):
    (tmp_path / "bench.toml").write_text(VALID.replace(old, new))
    with refused("bad_bench") as caught:
        read_bench(tmp_path)
    assert f"bench.toml: {key} " in caught.value.message
    assert fix in caught.value.hint


def test_the_same_files_are_the_same_cohort_until_a_new_one_is_asked_for(bench):
    first = bench.freeze()
    assert set(first.body["reported_models"].values()) == {"small-2026"}
    bench.edit("bench.toml", "name =", "# A comment.\nname =")
    assert bench.freeze().digest == first.digest
    assert bench.freeze(new=True).digest != first.digest


def test_arms_must_differ_in_just_what_the_cohort_varies(bench):
    bench.write("big.toml", bench.role("writer", "big") + "parameters.temperature = 1\n")
    bench.describe(arms=PROMPT_ARMS + 'models = "big.toml"\n')
    with refused("arms_differ") as caught:
        bench.freeze()
    assert "differs from old in model, parameters," in caught.value.message

    bench.describe()
    bench.edit("new.toml", 'next = "end"', 'next = "end"\nretries = 3')
    with refused("arms_differ") as caught:
        bench.freeze()
    assert "differs from old in graph," in caught.value.message

    # Another name for the node must not hide another model.
    bench.write("new.toml", asking("new").replace("ask", "enquire"))
    bench.describe(arms=PROMPT_ARMS + 'models = "big.toml"\n', varies=["graph", "prompt"])
    with refused("arms_differ"):
        bench.freeze()

    bench.write("new.toml", asking("old"))
    bench.describe()
    with refused("arms_alike"):
        bench.freeze()
    assert nothing_frozen(bench)
    assert not bench.provider.requests


def test_a_measure_that_no_run_could_give_is_refused_before_anything_is_spent(bench):
    def refusal(settings, arms=PROMPT_ARMS, varies=("prompt",)):
        bench.describe(settings, arms, varies)
        with refused("bad_bench") as caught:
            bench.freeze()
        assert caught.value.details["key"] == "measure"
        return caught.value.message

    assert "code_quality, but c0 has no lint_commands" in refusal('measure = "composite"')
    assert "no case has security_commands" in refusal('measure = "security"')
    bench.write("said.jsonl", '{"case": "c0"}\n{"case": "c1"}')
    replayed = PROMPT_ARMS + 'replies = "said.jsonl"'
    assert "new plays recorded" in refusal('measure = "speed"', replayed, ["prompt", "model"])
    bench.edit("models.toml", "prices", "# prices")
    assert "writer has no prices" in refusal('measure = "cost"')
    assert nothing_frozen(bench)
    assert not bench.provider.requests

    bench.describe('measure = "composite"\nweights = { speed = 1, cost = 0 }')
    bench.freeze()


def test_nothing_is_frozen_without_a_passed_shakeout(bench):
    bench.write("new.toml", asking("new").partition("[[shakeout]]")[0])
    with refused("shakeout_failed") as caught:
        bench.freeze()
    assert "No fixture takes" in caught.value.message

    bench.write("arms.py", "def good(text):\n    return text\n")
    arms = '[arms.a]\nfunction = "arms.py:good"\n[arms.b]\nfunction = "arms.py:god"\n'
    bench.describe(arms=arms, varies=["function"])
    with refused("shakeout_failed") as caught:
        bench.freeze()
    assert "has no attribute 'god'" in caught.value.message
    assert nothing_frozen(bench)


def test_an_edit_during_the_shakeout_freezes_nothing(bench):
    def edit_and_answer(request):
        bench.write("new.toml", asking("newer"))
        return new_is_right(request)

    bench.provider.script(edit_and_answer)
    with refused("cohort_drifted") as caught:
        bench.freeze()
    assert caught.value.details["moved"] == ("arm new: graph",)
    assert nothing_frozen(bench)


def test_a_cohort_that_was_altered_in_the_database_is_refused(bench):
    body = dict(bench.freeze().body, baseline="new")
    with bench.registry.context.database.write() as db:
        db.execute(update(cohorts).values(body=json.dumps(body)))
    with refused("corrupt"):
        bench.run()
    assert not bench.provider.requests


def test_the_evaluator_must_be_approved_and_keep_its_contract(bench, tmp_path):
    ran = tmp_path / "ran"
    bench.registry.publish("judge", {"run.sh": f"#!/bin/sh\ntouch {ran}\necho correct\n"})
    with refused("content_changed"):
        bench.freeze()
    assert not ran.exists()
    bench.registry.approve("judge")
    with refused("evaluator_failed"):
        bench.freeze()
    bench.edit("bench.toml", 'evaluator = "judge"\n', "")
    with refused("bad_bench") as caught:
        bench.freeze()
    assert caught.value.details["key"] == "evaluator"
    assert nothing_frozen(bench)


def test_a_function_gives_numpys_value_and_is_refused_for_a_type_that_has_none(bench):
    bench.write(
        "arms.py",
        "import numpy\n"
        "def total(_):\n    return {'sum': numpy.sum([2, 3]), 'all': numpy.arange(2)}\n"
        "def plain(_):\n    return 5\n"
        "def odd(text):\n    return {1} if text.endswith('0') else 5\n",
    )
    arms = '[arms.a]\nfunction = "arms.py:total"\n[arms.b]\nfunction = "arms.py:odd"\n'
    bench.describe(arms=arms, varies=["function"])
    with refused("shakeout_failed") as caught:
        bench.freeze()
    assert "it holds a set" in caught.value.message
    assert nothing_frozen(bench)
    bench.edit("bench.toml", ":odd", ":plain")
    bench.freeze()
    outputs = {}
    bench.run(lambda attempt: outputs.update({attempt.record.arm: attempt.output}))
    assert outputs == {"a": {"sum": 5, "all": [0, 1]}, "b": 5}


def test_another_tools_lock_file_is_never_replaced(bench):
    bench.write("bench.lock", "version = 6\n")
    with refused("bad_lock"):
        bench.freeze(new=True)
    assert (bench.folder / "bench.lock").read_text() == "version = 6\n"
    assert not list(bench.session.api.cohorts())


def test_a_lock_file_that_arrives_during_the_freeze_is_kept(bench):
    bench.meddler.after = lambda *_: bench.write("bench.lock", "a colleague's")
    with refused("file_changed"):
        bench.freeze()
    assert (bench.folder / "bench.lock").read_text() == "a colleague's"
