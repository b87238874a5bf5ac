"""No caller can take the queue, the turns or the memory from the others."""

import hashlib
import json
import threading
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from registry.errors import UnreachableError
from registry.runner.process import Cancelled, cancelled_by
from registry.runner.remote.frames import MAX_REQUEST_BYTES
from registry.service import idempotency
from registry.service.answer import json_pieces
from registry.service.queue import RunQueue


def lined_up(queue, caller):
    """Return a place that is in line for a turn, without waiting for it."""
    (event := threading.Event()).set()
    place = queue.join(caller, event)
    with cancelled_by(event), suppress(Cancelled):
        queue.take_turn(place)
    return place


def test_a_caller_that_fills_its_queue_leaves_another_a_place_and_a_turn():
    queue = RunQueue(runs=3, waiting=1, callers=2)
    greedy = [lined_up(queue, "greedy") for _ in range(4)]
    with pytest.raises(UnreachableError) as caught:
        queue.join("greedy", threading.Event())
    assert caught.value.code == "busy"
    assert lined_up(queue, "other").turn.is_set()
    assert [place.turn.is_set() for place in greedy] == [True, True, False, False]


def test_a_free_turn_goes_to_the_caller_with_the_fewest():
    queue = RunQueue(runs=3, waiting=1, callers=3)
    *_, third, earlier, later = (lined_up(queue, caller) for caller in "abbac")
    queue.leave(third)
    assert (earlier.turn.is_set(), later.turn.is_set()) == (False, True)


def test_large_requests_count_against_their_own_caller():
    queue = RunQueue(runs=1, waiting=8, callers=2)
    first, second, other = (queue.join(caller, threading.Event()) for caller in "aab")
    for place in (first, other):
        queue.count_bytes(place, MAX_REQUEST_BYTES)
    with pytest.raises(UnreachableError):
        queue.count_bytes(second, 1)


def test_a_caller_cannot_use_up_the_idempotency_keys_of_another(tmp_path, monkeypatch):
    monkeypatch.setattr(idempotency, "MAX_KEYS", 1)
    store = idempotency.KeyStore(tmp_path)
    for caller in "ab":
        assert store.claim(store.path_of(caller, "first"), "request") is None
    restarted = idempotency.KeyStore(tmp_path)
    with pytest.raises(UnreachableError):
        restarted.claim(restarted.path_of("a", "second"), "request")


def test_a_caller_cannot_use_up_the_room_for_the_results_of_another(tmp_path, monkeypatch):
    monkeypatch.setattr(idempotency, "MAX_STORED_BYTES", 1500)
    store = idempotency.KeyStore(tmp_path)
    result = {"stdout": "x" * 1000, "stderr": "", "truncated": False}
    result |= {"files": {}, "changes": {}, "uncollected": []}

    def is_kept(caller, key):
        store.claim(path := store.path_of(caller, key), "request")
        store.finish(path, "request", result)
        return store.claim(path, "request") == result

    assert [is_kept("a", "1"), is_kept("a", "2"), is_kept("b", "1")] == [True, False, True]


def test_a_key_that_was_stored_without_its_caller_still_holds(tmp_path):
    name = hashlib.sha256(b'["a", "first"]').hexdigest()
    (tmp_path / name).write_text('{"request": "request", "result": {"exit_code": 3}}')
    store = idempotency.KeyStore(tmp_path)
    assert store.claim(store.path_of("a", "first"), "request") == {"exit_code": 3}


@given(st.recursive(st.none() | st.text(), lambda each: st.dictionaries(st.text(), each)))
def test_an_answer_in_pieces_is_its_json(value):
    assert json.loads(b"".join(json_pieces(value))) == value
