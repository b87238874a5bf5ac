"""A small benchmark whose arms ask a stub provider, and a registry that can misbehave."""

import json
from contextlib import contextmanager

import pytest

from registry.errors import RegistryError
from registry.lab.bench.cohort import fetch_cohort, read_bench_lock
from registry.lab.bench.cohort_runs import CohortOptions, CohortRunner, fetch_export
from registry.lab.bench.freeze import freeze
from registry.lab.bench.ledger import Ledger
from registry.lab.bench.results.report import build_report
from tests.support.stub_provider import Say

JUDGE = """#!/bin/sh
case "$(cat)" in
  *'"expected": "yes", "output": "yes'*) echo '{"passed": true}' ;;
  *) echo '{"passed": false}' ;;
esac
"""
TOP = 'name = "trial"\ncases = "cases.csv"\nevaluator = "judge"\nmodels = "models.toml"\n'
PROMPT_ARMS = '[arms.old]\ngraph = "old.toml"\n[arms.new]\ngraph = "new.toml"\n'


def asking(prompt):
    return f"""start = "ask"
[nodes.ask]
kind = "model"
role = "writer"
prompt = "{prompt} {{{{input}}}}"
next = "end"
[[shakeout]]
name = "one"
input = "x"
replies.ask = ["yes"]
"""


def asked(request):
    return request.body["messages"][-1]["content"]


def new_is_right(request):
    return Say("yes" if asked(request).startswith("new") else "no", model="small-2026")


class FaultInjector:
    """Stands before the server. `before` and `after` see each request, and true drops it."""

    def __init__(self):
        self.before = self.after = lambda method, path: False

    def around(self, app):
        async def meddled(scope, receive, send):
            if scope["type"] != "http":
                await app(scope, receive, send)
                return
            request, answer = (scope["method"], scope["path"]), []

            async def hold(message):
                answer.append(message)

            if not self.before(*request):
                await app(scope, receive, hold)
            if not answer or self.after(*request):
                start = {"type": "http.response.start", "status": 502, "headers": []}
                answer = [start, {"type": "http.response.body", "body": b""}]
            for message in answer:
                await send(message)

        return meddled


class Bench:
    """By default two arms differ in their prompt, and only `new` gives the expected "yes"."""

    def __init__(self, registry, session, provider, meddler, folder):
        self.registry, self.session, self.provider = registry, session, provider
        self.meddler, self.folder = meddler, folder
        self.env = registry.env | {"REGISTRY_HOME": str(registry.home)}
        self.approved("judge", JUDGE)
        provider.script(new_is_right)
        self.write("old.toml", asking("old"))
        self.write("new.toml", asking("new"))
        self.write("models.toml", self.role("writer"))
        self.cases(2)
        self.describe()

    def role(self, name, model="small"):
        """Each of the stub's replies costs one dollar."""
        return (
            f'[roles.{name}]\nprovider = "openai"\nmodel = "{model}"\n'
            f'base_url = "{self.provider.url}/v1"\nprices = {{ input = 10000, output = 0 }}\n'
        )

    def write(self, path, text):
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text)

    def edit(self, path, old, new):
        text = (self.folder / path).read_text()
        assert old in text
        self.write(path, text.replace(old, new))

    def cases(self, count):
        rows = (f"c{n},kind{n % 2},question {n},yes\n" for n in range(count))
        self.write("cases.csv", "id,category,input,expected\n" + "".join(rows))

    def describe(self, settings="", arms=PROMPT_ARMS, varies=("prompt",)):
        self.write("bench.toml", f"{TOP}varies = {json.dumps(varies)}\n{settings}\n{arms}")

    def approved(self, name, script):
        digest = self.registry.publish(name, {"run.sh": script})
        self.registry.approve(name)
        return digest

    def freeze(self, **options):
        cohort, _ = freeze(self.session, self.folder, **options)
        self.provider.requests.clear()
        return cohort

    def run(self, on_attempt=lambda _: None, **options):
        return CohortRunner(self.session, self.folder, CohortOptions(**options)).run(on_attempt)

    @property
    def ledger(self):
        digest = read_bench_lock(self.folder / "bench.toml").cohort
        return Ledger(self.session, fetch_cohort(self.session, digest))

    def records(self):
        return [row.record for row in self.ledger.rows() if row.record]

    def report(self):
        return build_report(fetch_export(self.session, str(self.folder)))


@contextmanager
def refused(code):
    with pytest.raises(RegistryError) as caught:
        yield caught
    assert caught.value.code == code, caught.value.message


@pytest.fixture
def bench(provider, tmp_path):
    """A benchmark that is ready to freeze, in a folder of its own."""
    from registry.testing.registry import LocalRegistry

    meddler = FaultInjector()
    with LocalRegistry(wrap=meddler.around) as registry, registry.session() as session:
        yield Bench(registry, session, provider, meddler, tmp_path / "bench")
