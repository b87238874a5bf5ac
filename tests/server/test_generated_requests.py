"""No request that schemathesis makes from the OpenAPI document is answered with a 5xx."""

import json
import subprocess
import sys

from tests.support.registries import HELLO, http_client

OPTIONS = (
    "--checks=not_a_server_error --phases=fuzzing --mode=all --max-examples=4 --seed=1 "
    "--generation-database=none --suppress-health-check=all --request-timeout=60 --no-color"
)


def test_no_generated_request_gives_a_5xx(new_database, tmp_path):
    from registry.testing.registry import LocalRegistry

    # PostgreSQL refuses more values than SQLite does.
    with LocalRegistry(new_database("postgresql")) as registry, http_client(registry) as http:
        registry.publish("hello", HELLO)
        registry.approve("hello")
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{registry.url}/openapi.json"]
        command += [*OPTIONS.split(), "--header", f"Authorization: Bearer {registry.token}"]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        paths = json.loads(http.get("/openapi.json").text)["paths"]
    assert f"Tested: {sum(map(len, paths.values()))}" in done.stdout
