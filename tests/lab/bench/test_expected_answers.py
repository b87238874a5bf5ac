"""Expected answers reach the evaluator, and neither an arm nor the registry."""

import hashlib
import json

from sqlalchemy import select

from registry.lab.bench.cohort import read_bench_lock
from registry.server.db.migrations import complete_metadata
from tests.support.benches import JUDGE, PROMPT_ARMS, refused
from tests.support.stub_provider import Say

SECRET = "ANSWER-7f3a91"
# It prints all that it is given, and all that lies in the folders that are made for it.
REPORTER = '#!/bin/sh\ncat; echo "$@"; env; pwd; find .. -type f -exec cat {} +; ls -AR ..\n'
FUNCTION = (
    """import subprocess, sys
def report(given):
    return [given, sys.argv, subprocess.check_output(["sh", "-c", REPORTER], text=True)]
"""
    + f"REPORTER = {REPORTER!r}\n"
)
# It leaves the answer in the workspace and repeats it, as a careless evaluator would.
CARELESS = """#!/bin/sh
cat > seen.json
printf '{"passed": true, "reason": "%s"}' "$(grep -o 'ANSWER-[0-9a-f]*' seen.json | head -n 1)"
"""
ARMS = """[arms.step]
step = "reporter"
[arms.function]
function = "own.py:report"
[arms.agent]
agent = "coder"
[arms.model]
graph = "old.toml"
"""
CODER = '[roles.coder]\nprovider = "command"\ncommand = ["sh", "agent.sh"]\n'


def everything_in_the_registry(bench):
    with bench.registry.context.read() as tx:
        tables = complete_metadata().tables.values()
        # A row's own repr cuts long values short.
        return repr([tuple(row) for table in tables for row in tx.db.execute(select(table))])


def test_no_arm_of_any_kind_is_given_an_expected_answer(bench, monkeypatch):
    monkeypatch.setenv("PWD", str(bench.folder))
    monkeypatch.setenv("REGISTRY_TOKEN", bench.registry.token)
    monkeypatch.setenv("OPENAI_API_KEY", "not-for-these-arms")
    bench.approved("judge", CARELESS)
    bench.approved("reporter", REPORTER)
    bench.write("own.py", FUNCTION)
    bench.write("agent.sh", REPORTER)
    bench.write("models.toml", bench.role("writer") + CODER)
    bench.write("cases.csv", f"id,input,expected\nonly,the question,{SECRET}\n")
    bench.describe("repeats = 2", ARMS, ["graph"])
    bench.freeze()
    attempts = []
    bench.run(attempts.append)

    assert [(each.record.outcome, each.detail) for each in attempts] == [("passed", SECRET)] * 8
    seen = [json.dumps(each.output) for each in attempts if each.record.arm != "model"]
    assert len(set(seen)) == 6
    for text in [*seen, *map(repr, bench.provider.requests)]:
        assert "the question" in text
        for hidden in (SECRET, "seen.json", str(bench.folder), bench.registry.token, "not-for-"):
            assert hidden not in text
    cached = [path.read_bytes() for path in bench.registry.home.rglob("*") if path.is_file()]
    assert not any(SECRET.encode() in data for data in cached)
    assert SECRET not in everything_in_the_registry(bench)


def test_the_registry_stores_no_output_and_no_guessable_hash(bench):
    bench.cases(1)
    bench.edit("cases.csv", "yes", SECRET)
    bench.edit("new.toml", 'next = "end"', 'next = "end"\noutput_schema.enum = [1]')
    bench.edit("new.toml", 'ask = ["yes"]', 'ask = ["1"]')
    bench.describe(arms=PROMPT_ARMS, varies=["graph", "prompt"])
    first = bench.freeze()
    bench.provider.script(Say(json.dumps(SECRET), model="small-2026"))
    attempts = []
    bench.run(attempts.append)

    assert all(SECRET in f"{each.output}{each.detail}" for each in attempts)
    stored = everything_in_the_registry(bench)
    assert "output_off_schema" in stored
    assert all(bench.session.api.run(each.id) for each in attempts)
    salt = read_bench_lock(bench.folder / "bench.toml").salt
    for hidden in (SECRET, hashlib.sha256(SECRET.encode()).hexdigest(), salt.hex()):
        assert hidden not in stored
    assert bench.freeze(new=True).items["expected answers"] != first.items["expected answers"]


def test_cases_that_lie_in_a_published_bundle_or_an_agents_home_are_refused(bench):
    cases = (bench.folder / "cases.csv").read_text()
    bench.write("home/notes.csv", cases)
    bench.write("models.toml", CODER + 'home = "home"\n')
    bench.describe(arms='[arms.a]\nagent = "coder"\n[arms.b]\nagent = "coder"\n', varies=[])
    with refused("answers_exposed") as caught:
        bench.freeze()
    assert "notes.csv in the home of the role coder" in caught.value.message

    bench.registry.publish("judge", {"run.sh": JUDGE, "key.csv": cases})
    bench.registry.approve("judge")
    with refused("answers_exposed") as caught:
        bench.freeze()
    assert "key.csv in the published bundle judge" in caught.value.message
