"""`registry demo`, and approving in its pages with no passkey."""

import os
import re
import subprocess
from pathlib import Path

from tests.support.commands import COMMAND, run_command


def test_the_demo_runs_and_a_browser_without_a_passkey_can_approve(browser):
    with subprocess.Popen([*COMMAND, "demo", "--keep"], stdout=subprocess.PIPE, text=True) as demo:
        try:
            printed = ""
            for line in demo.stdout:
                printed += line
                if line.startswith("Ctrl-C"):
                    break
            env = dict(re.findall(r"(REGISTRY_\w+)=(\S+)", printed))
            waiting = run_command("check", "append-row", "--json", env=env).json
            assert waiting["reason"] == "content_changed"

            page = browser.new_page()
            page.goto(waiting["review_url"])
            page.get_by_text("throw-away demo").wait_for()
            page.get_by_role("button", name="Sign in").click()
            page.get_by_text("Would you approve this line?").scroll_into_view_if_needed()
            with page.expect_response("**/sign"):
                page.get_by_role("button", name="Approve").click()
            assert run_command("health", "append-row", env=env).code == 0
        finally:
            demo.terminate()

    assert re.findall(r"refused \((\w+)\)", printed) == [
        "not_approved",
        "content_changed",
        "revoked",
    ]
    assert "software key" in printed
    assert demo.returncode == 0
    assert not Path(env["REGISTRY_HOME"]).parent.exists()
    assert not list(Path(os.environ["REGISTRY_HOME"]).iterdir())
