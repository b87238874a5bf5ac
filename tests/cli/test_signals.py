"""A signal ends a command in good order: the step's trap runs, and the receipt is sent."""

import json
import os
import signal
import subprocess
import sys

import pytest

from tests.support.commands import COMMAND
from tests.support.graphs import document
from tests.support.steps import wait_until

WAITS = (
    "trap 'touch {0}/trapped; exit 9' TERM HUP INT\ntouch {0}/ready\nwhile :; do sleep 0.05; done"
)


def signalled(folder, number, *words, env):
    command = [*COMMAND, *map(str, words)]
    with subprocess.Popen(command, env=os.environ | env, stdout=subprocess.PIPE) as process:
        wait_until((folder / "ready").exists)
        process.send_signal(number)
        out, _ = process.communicate()
    assert (folder / "trapped").exists()
    return process.returncode, out


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_run_with_json_passes_it_on(project, number):
    name, _ = project.add(files={"s.sh": WAITS.format(project.folder)})
    code, out = signalled(project.folder, number, "run", "--json", name, env=project.env)
    assert (code, json.loads(out)["exit_code"]) == (9, 9)
    assert project.receipts(name, 1)[0]["exit_code"] == 9


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_run_that_ends_during_its_check_has_a_receipt(project, number):
    files = {"s.sh": WAITS.format(project.folder)}
    name, _ = project.add(toml='[[check]]\nname = "waits"\n', files=files)
    assert signalled(project.folder, number, "run", name, env=project.env)[0] == 128 + number
    assert project.receipts(name, 1)[0]["outcome"] == "interrupted"


def test_a_graph_that_is_terminated_stores_its_trace(workshop):
    workshop.add_steps(draft=WAITS.format(workshop.folder))
    (inputs := workshop.folder / "input.json").write_text('{"text": "good"}')
    words = ("graph", "run", workshop.save(document()), "--input", inputs)
    words += ("--workspace", workshop.workspace)
    assert signalled(workshop.folder, signal.SIGTERM, *words, env=workshop.env)[0] == 143
    runs = workshop.session.api._http.get("/v1/runs")["items"]
    assert [run["outcome"] for run in runs] == ["interrupted"]


@pytest.mark.parametrize(
    "module", ["signal", "typing", "registry.errors", "registry.cli.connecting"]
)
def test_ctrl_c_during_start_up_prints_nothing(module):
    program = f"""
import os, sys
sys.modules.pop({module!r}, None)
def interrupt(event, args):
    if event == "import" and args[0] == {module!r}:
        os.kill(os.getpid(), 2)
sys.addaudithook(interrupt)
from registry.cli.main import main
sys.exit(main())
"""
    done = subprocess.run([sys.executable, "-c", program, "check", "a"], capture_output=True)
    assert (done.returncode in (130, -signal.SIGINT), done.stderr) == (True, b"")
