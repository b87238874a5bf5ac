"""A node's timeout covers its contracts."""

import pytest

from registry.errors import InputError
from registry.lab.models.structured_output import schema_violation
from tests.support.graphs import MODEL, document
from tests.support.stub_provider import Say

SENTENCE = {"type": "string", "pattern": "^([A-Za-z]+ ?)+[.]$"}
EXCLAIMED = "This sentence is ordinary enough except for the way that it ends!"


def alone(**node):
    return {"start": "only", "nodes": {"only": node | {"next": "end"}}}


@pytest.mark.parametrize("contract", ["input_schema", "output_schema"])
def test_a_pattern_that_backtracks_times_a_step_out(workshop, contract):
    node = {"kind": "step", "step": "draft", "input": "{{input.text}}", contract: SENTENCE}
    assert workshop.run(alone(**node), text="This one fits.").ok
    trace = workshop.run(alone(**node, timeout=1), text=EXCLAIMED).trace
    assert (trace.outcome, trace.code) == ("timeout", "contract_timed_out")


def test_a_pattern_that_backtracks_times_a_model_out(workshop, provider):
    provider.script(Say(EXCLAIMED))
    models = workshop.models(provider="openai", model="m", base_url=f"{provider.url}/v1")
    trace = workshop.run(alone(**MODEL, output_schema=SENTENCE, timeout=1), models=models).trace
    assert (trace.outcome, trace.code) == ("timeout", "contract_timed_out")
    assert trace.usage["input_tokens"]


def test_an_effect_does_not_excuse_a_contract_that_was_never_checked(workshop):
    workshop.add_steps(write=f'echo good >> "$1"; echo "{EXCLAIMED}"')
    trace = workshop.run(document(write={"output_schema": SENTENCE, "timeout": 1})).trace
    assert (trace.outcome, trace.code) == ("timeout", "contract_timed_out")
    assert "Its effect is there" in trace.detail


def test_comparing_many_objects_is_given_up_and_the_next_value_is_judged():
    unique = {"type": "array", "uniqueItems": True}
    with pytest.raises(InputError) as refusal:
        schema_violation([{"n": n} for n in range(20_000)], unique, 0.1)
    assert refusal.value.code == "contract_timed_out"
    assert "non-unique" in schema_violation([1, 1], unique)
    assert schema_violation([1, 2], unique) is None
