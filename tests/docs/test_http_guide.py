"""The HTTP examples: curl alone publishes, searches, reports health, checks and downloads."""

import json

from tests.support.manual import examples, run_example
from tests.support.programs import require

CURL_FAILED = 22


def test_the_examples_work_in_order_and_fail_closed(registry, tmp_path):
    require("curl")
    require("sha256sum")
    guide = examples("docs/reference/http.md")
    token = registry.create_token("publish", "report")
    env = {"REGISTRY_URL": registry.url, "REGISTRY_TOKEN": token}

    def outputs(prefix, code=0):
        scripts = [text for label, text in guide.items() if label.startswith(prefix)]
        done = [run_example(script, tmp_path, env) for script in scripts]
        assert [each.returncode for each in done] == [code] * len(done), done
        return [each.stdout for each in done]

    def reason(code):
        return json.loads(outputs("check", code)[0])["reason"]

    greet, notes = map(json.loads, outputs("publish"))
    assert (greet["changed"], notes["changed"]) == (True, True)
    (found,) = json.loads(outputs("search")[0])["items"]
    assert (found["digest"], found["approved"]) == (greet["digest"], False)
    assert reason(CURL_FAILED) == "not_approved"
    assert outputs("download", CURL_FAILED) == [""]
    assert not (tmp_path / "greet.sh").exists()

    registry.approve("team/greet", "team/notes")
    assert reason(CURL_FAILED) == "health_unknown"
    outputs("health")
    assert reason(0) == "ok"
    assert outputs("download") == ["hello world\n"]

    registry.revoke("team/greet")
    assert reason(CURL_FAILED) == "revoked"
    assert outputs("download", CURL_FAILED) == [""]
