"""A statement has one spelling and stated limits, even when it is properly signed."""

import json
import sys

import pytest

from registry.core.canonical_json import canonical, to_base64
from registry.core.keys import Key
from registry.core.policy import Policy, Rule
from registry.core.statements import (
    Approve,
    Compromise,
    Genesis,
    Head,
    Item,
    LogEntry,
    Pair,
    Refuse,
    SetPolicy,
    Signer,
    Statement,
)
from registry.errors import TrustError
from registry.testing.keys import SoftwareKey
from tests.support.history import NAME, ORIGIN, V1, V2, History, refused

ITEM = Item(NAME, V1, None, True)
PAIR = Pair(NAME, V1)
LOW, HIGH = sorted([V1, V2])


@pytest.fixture(scope="module")
def history():
    return History()


def reread(body):
    return type(body).from_json(body.to_json())


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b'"seq":2', b'"seq": 2'),
        (b'"seq":2', b'"seq":2.0'),
        (b'"seq":2', b'"seq":NaN'),
        (b'"seq":2', b'"seq":3,"seq":2'),
        (b'"seq":2', b'"seq":' + b"9" * 5000),
        (b'"type":"approval","version":1', b'"version":1,"type":"approval"'),
        (b'"ann"', rb'"\u0061nn"'),
        (b'"ann"', rb'"\ud800"'),
        (b'"ann"', b'"\xed\xa0\x80"'),
        (b'"ann"', b'" ann"'),
        (b'{"body"', b'\xef\xbb\xbf{"body"'),
        (b'"version":1}', b'"version":1}\n'),
        (b":00Z", b":00+00:00"),
        (b":00Z", b":00.5Z"),
        (b"2027-", b"1969-"),
        (b"team/", b"Team/"),
        (V1.encode(), V1.upper().encode()),
    ],
    # With a backslash, an id changes each time that mutmut collects the tests.
    ids=lambda value: repr(value[:24])[2:-1].replace("\\", ""),
)
def test_a_non_canonical_statement_is_refused(history, old, new):
    data = history.entry(history.approval(V1)).data
    with refused("bad_statement"):
        history.log.extended([history.signed(data.replace(old, new), "ann")])


@pytest.mark.parametrize("version", [True, 1.0, "1", 0])
def test_only_the_number_one_is_version_one(history, version):
    with refused("unknown_format"):
        Statement.decode(history.reworded(history.entries[0], version=version).data)


@pytest.mark.parametrize("field", ["type", "proof"])
def test_nesting_near_the_recursion_limit_is_refused_like_anything_else(history, field):
    statement = json.loads(history.entry(history.enrolment("bob")).data)
    (statement["body"] if field == "proof" else statement)[field] = "NEST"
    for depth in range(sys.getrecursionlimit() - 150, sys.getrecursionlimit() + 1):
        data = canonical(statement).replace(b'"NEST"', b'{"a":' * depth + b"1" + b"}" * depth)
        with pytest.raises(TrustError) as caught:
            history.log.extended([history.signed(data, "ann")])
        assert caught.value.code in ("bad_statement", "unknown_format")


@pytest.mark.parametrize("value", [None, [], {}, {"statement": 1}, {"statement": "\ud800"}])
def test_a_malformed_entry_is_refused(history, value):
    with refused("bad_statement"):
        history.log.extended([LogEntry.from_json(value)])


@pytest.mark.parametrize("hidden", "\n\x1b\x7f\x9b\u061c\u200b\u202e\u2066\ufeff\ufff9\U000e0041")
def test_a_note_hides_nothing(hidden):
    with refused("bad_statement"):
        reread(Refuse("revoked", f"a{hidden}b", (PAIR,)))


def test_limits_are_exact():
    items = tuple(ITEM._replace(name=f"n{number}") for number in range(1001))
    largest = Approve(V1, items[:1000], "é" * 500)
    assert reread(largest) == largest
    for body in largest._replace(items=items), largest._replace(note="é" * 501):
        with refused("bad_statement"):
            reread(body)


def people(count):
    return [f"p{number:04}" for number in range(count)]


def rules(count):
    return [Rule(prefix).to_json() for prefix in ["", *people(count - 1)]]


PASSKEY, RSA_KEY = SoftwareKey(ORIGIN).key, Key("passkey", "RS256", b"", "a", ORIGIN, b"1")
REFUSAL = Refuse("revoked", "", (), (V1,))
#: What holds the field, a value of some size, and the sizes that docs/formats.md allows.
RANGES = {
    "rp_id": (PASSKEY, lambda n: "a" * n, 1, 255),
    "origin": (PASSKEY, lambda n: "http://".ljust(n, "a"), 8, 300),
    "label": (PASSKEY, lambda n: "a" * n, 0, 64),
    "credential": (PASSKEY, lambda n: to_base64(bytes(n)), 1, 1023),
    "public": (RSA_KEY, lambda n: to_base64(b"\x01" * n), 256, 1024),
    "quorum": (Rule(), int, 1, 1000),
    "max_life": (Rule(), int, 1, 253_402_300_799),
    "approvers": (Rule(), people, 1, 1000),
    "rules": (Policy(), lambda n: rules(n)[:n], 1, 1000),
    "items": (REFUSAL, lambda n: [Pair(name, V1)._asdict() for name in people(n)], 0, 1000),
    "proposals": (REFUSAL, lambda n: [f"sha256:{each:064}" for each in range(n)], 1, 1000),
    "since": (Compromise(V1, V1, 1), int, 1, 2**53 - 1),
}


@pytest.mark.parametrize("field", RANGES)
def test_a_field_takes_exactly_its_stated_range(field):
    holder, of_size, least, most = RANGES[field]
    for size in least, most:
        value = holder.to_json() | {field: of_size(size)}
        assert holder.from_json(value).to_json() == value
    for size in {least - 1, most + 1} - {-1}:
        with refused("bad_statement"):
            holder.from_json(holder.to_json() | {field: of_size(size)})


@pytest.mark.parametrize("head", [None, {"seq": 0, "hash": V1}, {"seq": 1, "hash": "1"}])
def test_a_malformed_head_is_refused(head):
    with refused("bad_statement"):
        Head.from_json(head)


def test_a_name_has_1_to_64_characters():
    def signed_by(name):
        refusal = Refuse("revoked", "", (PAIR,))
        return Statement.decode(Statement(V1, 2, V1, Signer(name, None), 0, refusal).encode())

    # What else counts as white space changes with the version of Unicode.
    names = ["x", "x" * 64, "x\N{NO-BREAK SPACE}"]
    assert [signed_by(name).signer.name for name in names] == names
    for name in "", "x" * 65:
        with refused("bad_statement"):
            signed_by(name)


@pytest.mark.parametrize(
    "body",
    [
        Genesis(bytes(31), SoftwareKey().key),
        Approve(V1, ()),
        Approve(V1, (ITEM, ITEM._replace(current=False))),
        Approve(V1, (ITEM, ITEM._replace(digest=V2))),
        Approve(V1, (ITEM._replace(current=1),)),
        Refuse("revoked", ""),
        Refuse("ok", "", (PAIR,)),
        Refuse("revoked", "", (PAIR, PAIR)),
        Compromise(V1, V1, 0),
        Compromise(V1, V1, 1, void=(V2,)),
        Compromise(V1, V1, 1, kept=(V2,)),
        SetPolicy(V1, Policy(())),
        SetPolicy(V1, Policy((Rule("a"),))),
        SetPolicy(V1, Policy((Rule(), Rule()))),
        SetPolicy(V1, Policy((Rule(), Rule("a/b"), Rule("a")))),
        SetPolicy(V1, Policy((Rule(quorum=0),))),
        SetPolicy(V1, Policy((Rule(quorum=True),))),
        SetPolicy(V1, Policy((Rule(max_life=0),))),
        SetPolicy(V1, Policy((Rule(approvers=()),))),
        SetPolicy(V1, Policy(governors=())),
    ],
    ids=lambda body: type(body).__name__,
)
def test_a_body_that_makes_no_sense_is_refused(body):
    with refused("bad_statement"):
        reread(body)


@pytest.mark.parametrize("listed", [[HIGH, LOW], [LOW, LOW]])
def test_a_set_is_written_in_order_and_each_member_once(listed):
    with refused("bad_statement"):
        Compromise.from_json(Compromise(V1, V1, 1, Policy()).to_json() | {"void": listed})
    with refused("bad_statement"):
        Policy.from_json(Policy().to_json() | {"governors": [each[:20] for each in listed]})


@pytest.mark.parametrize(
    "change",
    [
        {"origin": "javascript:alert(1)"},
        {"origin": ORIGIN + "/"},
        {"origin": "https://Registry.example"},
        {"origin": "https://registry.example@evil.example"},
        {"rp_id": ""},
        {"credential": ""},
        {"credential": "AB"},
        {"credential": "AA=="},
        {"credential": to_base64(bytes(1024))},
        {"kind": "ssh"},
        {"public": to_base64(b"\x02" + bytes(32))},
        {"public": to_base64(b"\x06" + bytes(64))},
        {"public": to_base64(b"\x04" + bytes(65))},
        {"algorithm": "EdDSA"},
        {"algorithm": "RS256"},
        {"algorithm": "RS256", "public": to_base64(b"\x00" + b"\xff" * 256)},
        {"algorithm": "RS256", "public": to_base64(b"\xff" * 255)},
        {"algorithm": "RS256", "public": to_base64(b"\xff" * 256), "kind": "ssh"}
        | {"origin": None, "credential": None},
    ],
    ids=lambda change: ascii(change)[:40].replace("\\", ""),
)
def test_a_key_has_one_encoding(change):
    with refused("bad_statement"):
        Key.from_json(SoftwareKey(ORIGIN).key.to_json() | change)


@pytest.mark.parametrize("proof", [None, [], {"sshsig": "", "more": {}}])
def test_a_proof_holds_only_text(history, proof):
    with refused("bad_statement"):
        reread(history.enrolment("bob")._replace(proof=proof))
