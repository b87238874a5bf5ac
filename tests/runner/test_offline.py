"""Offline runs use what this client has already verified, for a limited time."""

import os
import subprocess
import time
from pathlib import Path

import pytest

from registry.core.times import DAY, HOUR, parse_time
from tests.support.commands import COMMAND
from tests.support.programs import require
from tests.support.projects import CHECK, SCRIPTS, needs, shift_clock
from tests.support.registries import enrol, set_rule

EDIT = {"NOTES.md": "edited"}


def home():
    return Path(os.environ["REGISTRY_HOME"])


@pytest.mark.parametrize("language", SCRIPTS)
def test_a_fetched_step_runs_with_no_request_only_with_the_offline_flag(project, language):
    _, base = project.add("base")
    name, ref = project.add(toml=needs(base=base) + CHECK, language=language)
    assert len(project("fetch", name, "--json").json["items"][0]["bundles"]) == 2
    project.front.away = True
    assert project.refusal(name, code=75)["reason"] == "unreachable"
    project.front.reset()
    assert project("check", name, "--offline", "--json").json["reason"] == "health_unknown"
    assert (project("run", name, "--offline").code, project.ran) == (0, [language])
    assert project("check", name, ref, f"{name}@approved", "--offline").code == 0
    assert project.front.requests == []


def test_a_read_only_home_with_no_network_is_enough(project):
    name, _ = project.add(toml=CHECK)
    project("fetch", name)
    confined = [require("bwrap"), "--dev-bind", "/", "/", "--ro-bind", home(), home()]

    def code(*words):
        command = [*confined, "--unshare-net", *COMMAND, *words, name]
        return subprocess.run(command, env=os.environ | project.env).returncode

    assert (code("run", "--offline"), project.ran) == (0, ["shell"])


def test_fetch_fails_if_it_cannot_cache_the_content(project):
    name, _ = project.add()
    home().mkdir(exist_ok=True)
    (home() / "cache").touch()
    done = project("fetch", name)
    assert (done.code, "home_unusable" in done.err) == (77, True)


def test_what_is_missing_or_changed_is_refused(project):
    _, base = project.add("base")
    name, ref = project.add(toml=needs(base=base))
    other, _ = project.add("other")
    assert project.refusal(name, "--offline")["reason"] == "not_cached"
    project("fetch", name)
    for unseen in (other, f"{other}@approved"):
        assert project.refusal(unseen, "--offline")["reason"] == "not_cached"
    (home() / "cache/content" / base[-64:]).unlink()
    assert project.refusal(name, "--offline")["reason"] == "not_cached"
    (home() / "cache/content" / ref[-64:]).write_text("changed")
    assert project.refusal(name, "--offline")["reason"] == "corrupt"


def test_a_revocation_that_was_seen_in_passing_or_made_here_holds(project):
    (first, _), (second, _), (other, _) = (project.add(name) for name in "abc")
    project("fetch", first, second)
    project.registry.revoke(first)
    assert project("check", first, "--offline").code == 0
    project("check", other)
    assert project.refusal(first, "--offline")["reason"] == "revoked"
    project("revoke", second, "--reason", "unsafe")
    assert project.refusal(second, "--offline")["reason"] == "revoked"


@pytest.mark.parametrize("how", ["checked", "published", "approved"])
def test_newer_content_that_was_seen_holds(project, how):
    name, old = project.add()
    project("fetch", name)
    if how == "published":
        Path("s.sh").write_text("echo edited >> ran.txt")
        assert project("publish", "s.sh", "--name", name).code == 0
    else:
        project.add(files=EDIT, approve=how == "approved")
        project("check", name if how == "checked" else old)
    assert project.refusal(name, "--offline")["reason"] == "content_changed"
    assert project("run", old, "--offline").code == 0


def test_a_first_signature_on_newer_content_holds(project):
    name, old = project.add()
    project("fetch", name)
    enrol(project.registry, "Bob")
    set_rule(project.registry, prefix=project.prefix, quorum=2)
    project.add(files=EDIT)
    project("check", old)
    assert project.refusal(name, "--offline")["reason"] == "quorum_pending"


def test_it_lasts_seven_days_unless_told_otherwise(project, monkeypatch):
    name, ref = project.add()
    project("fetch", name)
    until = parse_time(project("check", name, "--offline", "--json").json["valid_until"])
    assert time.time() + 7 * DAY - HOUR < until <= time.time() + 7 * DAY
    shift_clock(monkeypatch, 6 * DAY)
    assert project("run", name, "--offline").code == 0
    assert project.refusal(name, "--offline", "--max-age", "5d")["reason"] == "offline_too_long"
    shift_clock(monkeypatch, 8 * DAY)
    assert project.refusal(ref, "--offline")["reason"] == "offline_too_long"
    assert project("run", name, "--offline", "--max-age", "30d").code == 0
    # This confirms the log, but not which content of the name is the newest.
    project("fetch", ref)
    assert project("run", ref, "--offline").code == 0
    assert project.refusal(name, "--offline")["reason"] == "offline_too_long"


def test_an_approval_expires_offline(project, monkeypatch):
    name, _ = project.add(approve=False)
    project.registry.approve(name, expires=int(time.time()) + HOUR)
    project("fetch", name)
    shift_clock(monkeypatch, 2 * HOUR)
    assert project.refusal(name, "--offline")["reason"] == "expired"


@pytest.mark.parametrize(("first", "then"), [(0, -HOUR), (8 * DAY, DAY)])
def test_a_clock_set_back_is_refused_until_the_next_contact(project, monkeypatch, first, then):
    name, _ = project.add()
    project("fetch", name)
    shift_clock(monkeypatch, first)
    project("check", name, "--offline")
    shift_clock(monkeypatch, then)
    verdict = project.refusal(name, "--offline")
    assert (verdict["reason"], "clock" in verdict["detail"]) == ("offline_too_long", True)
    shift_clock(monkeypatch, max(then, 0))
    project("fetch", name)
    assert project("run", name, "--offline").code == 0


def test_a_clock_held_still_is_noticed_by_the_uptime(project, monkeypatch):
    name, _ = project.add()
    project("fetch", name)
    uptime = time.clock_gettime
    monkeypatch.setattr(time, "clock_gettime", lambda clock: uptime(clock) + 8 * DAY)
    assert project.refusal(name, "--offline")["reason"] == "offline_too_long"


def test_a_run_goes_by_its_own_checks_and_a_check_by_a_fresh_result(project, monkeypatch):
    files = {"s.sh": '[ -z "$BROKEN" ] || exit 9\n' + SCRIPTS["shell"]["s.sh"]}
    name, _ = project.add(toml=CHECK, files=files)
    project("health", name, REGISTRY_HOME=project.folder / "elsewhere")
    project("fetch", name)
    assert project("check", name, "--offline").code == 0
    assert project.refusal(name, "--offline", BROKEN="1")["reason"] == "health_failing"
    assert project("check", name, "--offline", "--json").json["reason"] == "health_failing"
    shift_clock(monkeypatch, 2 * DAY)
    verdict = project("check", name, "--offline", "--json").json
    assert verdict["reason"] == "health_unknown"
    assert project(*verdict["next"].split("registry ")[1].split()).code == 0
    assert project("check", name, "--offline").code == 0


@pytest.mark.parametrize("words", [["--max-age", "1d"], ["--offline", "--wait"]])
def test_options_that_make_no_sense_together_are_refused(project, words):
    name, _ = project.add()
    assert project.refusal(name, *words, code=64)["code"] in ("bad_usage", "bad_input")
