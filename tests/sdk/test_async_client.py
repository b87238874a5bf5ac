"""The client for asyncio: many calls at once, a free loop, and cancelling."""

import asyncio

import pytest

from registry import AsyncClient, InputError, RefusedError
from registry.testing import ThrowawayRegistry
from tests.support.lingering import LINGERING, living
from tests.support.registries import HELLO
from tests.support.steps import wait_until

MEETING = {"meet.sh": '#!/bin/sh\ntouch "$1"\nuntil [ -e go ]; do sleep 0.1; done\necho "$1"\n'}


@pytest.fixture(scope="module")
def shared():
    with ThrowawayRegistry() as running:
        running.publish("meet", MEETING)
        running.publish("linger", LINGERING)
        running.publish("slow-check", LINGERING | {"step.toml": '[[check]]\nname = "ends"\n'})
        running.approve("meet", "linger", "slow-check")
        yield running


@pytest.fixture
def play(shared, tmp_path, monkeypatch):
    """Run `await story(client)` in the test's folder, with a home that has verified nothing."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIDS", str(tmp_path / "pids"))

    async def with_client(story):
        async with AsyncClient(shared.url, token=shared.token, pin=shared.pin) as client:
            await story(client)

    return lambda story: asyncio.run(with_client(story))


def test_each_method_can_be_awaited(shared, play):
    async def story(client):
        published = await client.publish(HELLO, name="hello", expect="none")
        with pytest.raises(RefusedError) as caught:
            await client.run("hello")
        assert caught.value.code == "not_approved"
        shared.approve("hello")
        assert [match.digest for match in await client.search("hello")] == [published.digest]
        assert (await client.show("hello")).approved
        assert (await client.run("hello", ["you"])).text == "hello you\n"

    play(story)


def test_steps_run_at_once_and_hold_up_neither_the_loop_nor_checks(play, tmp_path):
    names = [f"here-{number}" for number in range(20)]

    async def story(client):
        runs = asyncio.gather(*(client.run("meet", [name]) for name in names))
        await asyncio.to_thread(
            wait_until, lambda: len(list(tmp_path.glob("here-*"))) == len(names)
        )
        assert all(await asyncio.gather(*(client.check("meet") for _ in range(100))))
        (tmp_path / "go").touch()
        assert [result.text.strip() for result in await runs] == names

    play(story)


@pytest.mark.parametrize(
    ("ref", "args"), [("linger", []), ("linger", ["silently"]), ("slow-check", [])]
)
def test_cancelling_ends_the_step_or_its_check_and_their_children(play, tmp_path, ref, args):
    pids = tmp_path / "pids"

    async def story(client):
        run = asyncio.create_task(client.run(ref, args, timeout=100))
        await asyncio.to_thread(wait_until, pids.exists)
        assert len(living(pids)) == 2
        run.cancel()
        with pytest.raises(asyncio.CancelledError):
            await run
        wait_until(lambda: not living(pids))
        assert (await client.check(ref)).health != "failing"

    play(story)


def test_a_run_that_waits_for_approval_never_starts_once_cancelled(shared, play, tmp_path):
    shared.publish("awaited", HELLO)

    async def story(client):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.run("awaited", wait=100), 0.2)
        shared.approve("awaited")

    play(story)
    assert not (tmp_path / "ran.txt").exists()


def test_closing_ends_what_still_runs(play, tmp_path):
    async def story(client):
        run = asyncio.create_task(client.run("linger", timeout=100))
        await asyncio.to_thread(wait_until, (tmp_path / "pids").exists)
        await client.aclose()
        for call in (run, client.check("linger")):
            with pytest.raises(InputError) as caught:
                await call
            assert caught.value.code == "client_closed"
        wait_until(lambda: not living(tmp_path / "pids"))

    play(story)
