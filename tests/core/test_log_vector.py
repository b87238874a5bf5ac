"""The committed log: every release reads it alike, and none reads a corrupted copy."""

import json
from copy import deepcopy
from functools import reduce
from operator import getitem
from pathlib import Path

import pytest

from registry.core.canonical_json import canonical
from registry.core.log import Log
from registry.core.names import parse_reference
from registry.core.statements import BODY_TYPES, Head, LogEntry, Statement
from registry.core.times import parse_time
from registry.core.verdict import decide
from registry.errors import TrustError
from tests.support.history import Content, assert_worded

VECTORS = Path(__file__).parents[1] / "vectors"
VECTOR = json.loads((VECTORS / "log.json").read_text())
#: The first vector is release 0.1's, which must read it too, and knew no `remove`.
REMOVAL = json.loads((VECTORS / "log-remove.json").read_text())
ENTRIES = [LogEntry.from_json(entry) for entry in VECTOR["entries"]]

#: No field of a statement may hold any of these.
NEVER_VALID = [1.0, -1, 2**53, "\n", "x" * 6000, [[]], {"": None}]
SOMETIMES_VALID = [None, True, False, 0, 1, "", "x", [], {}, "sha256:" + "0" * 64]


@pytest.fixture(scope="module")
def log():
    return Log.replay(VECTOR["pin"], ENTRIES)


def test_it_holds_every_type_of_entry_and_key(log):
    assert log.head == Head.from_json(VECTOR["head"])
    assert [LogEntry.from_json(entry).to_json() for entry in VECTOR["entries"]] == VECTOR["entries"]
    statements = [Statement.decode(entry.data) for entry in ENTRIES]
    assert [each.encode() for each in statements] == [entry.data for entry in ENTRIES]
    assert {each.type for each in statements} == set(BODY_TYPES) - {"remove"}
    assert len({log.trust.keys[s.signer.key].key[:2] for s in statements if s.signer.key}) == 5


def test_a_removal_takes_a_persons_keys_and_place_in_the_policy():
    entries = [LogEntry.from_json(entry) for entry in REMOVAL["entries"]]
    log, last = Log.replay(REMOVAL["pin"], entries), Statement.decode(entries[-1].data)
    assert (last.type, last.encode()) == ("remove", entries[-1].data)
    assert log.head == Head.from_json(REMOVAL["head"])
    assert [key.state for key in log.trust.keys.values()].count("retired") == 1
    assert log.trust.policy.rule_for("team/tool").approvers == ("ann", "cy")


@pytest.mark.parametrize(
    ("vector", "case"),
    [
        pytest.param(vector, case, id=case["reason"])
        for vector in (VECTOR, REMOVAL)
        for case in vector["verdicts"]
    ],
)
def test_its_verdicts(vector, case):
    log = Log.replay(vector["pin"], [LogEntry.from_json(entry) for entry in vector["entries"]])
    content = Content(lambda _name: log)
    content.published = vector["published"]
    verdict = decide(content, parse_reference(case["reference"]), parse_time(case["at"])).to_json()
    for field in "reason", "digest", "valid_until":
        assert verdict[field] == case[field]


def fields(value, path=()):
    yield path, value
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from fields(value[key], (*path, key))


def replaced(value, path, new):
    holder = [deepcopy(value)]
    *parents, last = (0, *path)
    reduce(getitem, parents, holder)[last] = new
    return holder[0]


def corruptions(value):
    """Yield each field replaced in turn, where, and whether the result must be malformed."""
    for path, old in fields(value):
        never, sometimes = list(NEVER_VALID), list(SOMETIMES_VALID)
        if isinstance(old, dict):
            never.append(old | {"extra": 1})
            never += [{key: old[key] for key in old if key != gone} for gone in old]
        elif isinstance(old, str) and old:
            sometimes.append(old[:-1] + ("1" if old[-1] == "0" else "0"))
        for new in never + sometimes:
            if canonical(new) != canonical(old):
                yield replaced(value, path, new), path, any(new is each for each in never)


@pytest.mark.parametrize("index", range(len(ENTRIES)))
def test_no_field_of_an_entry_can_be_corrupted(index):
    """An unsigned refusal is held by the entry after it, and a genesis by its signature too."""
    entry, following = ENTRIES[index], ENTRIES[index + 1 : index + 2]
    before = Log.replay(VECTOR["pin"], ENTRIES[:index]) if index else None

    def code_for(changed):
        with pytest.raises(TrustError) as caught:
            before.extended([changed, *following]) if before else Log.replay(
                changed.hash, [changed]
            )
        assert_worded(caught.value.message)
        return caught.value.code

    for statement, path, is_malformed in corruptions(json.loads(entry.data)):
        code = code_for(entry._replace(data=canonical(statement)))
        # A proof is a signature, which is read only once its entry's own has been verified.
        if is_malformed and "proof" not in path:
            assert code in ("bad_statement", "unknown_format"), (path, statement)
    for signature, _, _ in corruptions(entry.signature):
        assert code_for(entry._replace(signature=signature)) in ("bad_statement", "bad_signature")


@pytest.mark.parametrize("index", range(1, len(ENTRIES) - 1))
def test_no_entry_can_be_left_out(index):
    with pytest.raises(TrustError) as caught:
        Log.replay(VECTOR["pin"], ENTRIES[:index] + ENTRIES[index + 1 :])
    assert caught.value.code == "broken_chain"
