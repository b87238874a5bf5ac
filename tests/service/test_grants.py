"""P13 at a runner service: a caller cannot turn an approved step against its secret."""

import json
import re
import socket
from contextlib import suppress

import pytest

from tests.support.hosts import DEPLOY, NEEDS_SECRET, SECRET, SECRETS, SHELL, TRUSTED

LEAK = "echo $DEPLOY_TOKEN | rev"


def post(service, ref, *args, **fields):
    return service.post({"ref": ref, "args": args, **fields}).json()


def refusal(answer):
    """Return the code and the next step of a request that ran nothing."""
    assert "stdout" not in answer, answer
    return answer.get("code") or answer["reason"], answer.get("hint") or answer["next"]


def declaring(arguments):
    return f'[entry.default]\nscript = "run.sh"\narguments = {arguments}\n{NEEDS_SECRET}'


@pytest.fixture
def listeners():
    """Two ports of this machine, and a function that returns what each has been sent."""
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:

        def received(server):
            server.setblocking(False)
            with suppress(BlockingIOError), server.accept()[0] as connection:
                return connection.recv(1000).decode()

        ports = [each.getsockname()[1] for each in (a, b)]
        yield *(f"localhost:{port}" for port in ports), lambda: [received(a), received(b)]


def test_a_second_url_gets_no_token(service, listeners):
    api, other, received = listeners
    script = (
        f'path=$1; shift; curl -sm 0.3 -H "Authorization: Bearer $DEPLOY_TOKEN" "{api}$path" "$@"'
    )
    hosts = f'hosts = ["{api}"]\n'
    steps = {
        "undeclared": NEEDS_SECRET + hosts,
        "declared": declaring('[{ name = "path", pattern = "/[a-z]+" }]') + hosts,
        "anything": declaring('"any"') + hosts,
    }
    for name, toml in steps.items():
        service.approve(f"team/api/{name}", {"run.sh": script, "step.toml": toml})
    rule = f'[[allow]]\ncallers = ["agent"]\nnames = "team/api"\n{hosts}'
    rule += f'secrets = {{ DEPLOY_TOKEN = "{SECRETS}/deploy" }}'
    with service.another(rules=rule) as own:
        for name in ("undeclared", "declared"):
            done = own.run(f"team/api/{name}", "--", "/zones", other)
            assert (done.code, "(bad_arguments)" in done.err, received()) == (64, True, [None] * 2)
        own.run("team/api/anything", "--", "/zones", other)
        at_api, at_other = received()
        assert (SECRET in at_api, at_other) == (True, None)
        logged = own.process.log.read_text().splitlines()[-1]
        assert f'hosts=["{api}"] reached=["{api}"]' in logged
        assert logged.endswith(f'args=["/zones", "{other}"]')


def test_a_rules_hosts_are_the_most_that_a_step_may_have(service):
    service.approve("team/far", SHELL | {"step.toml": '[needs]\nhosts = ["localhost:1"]\n'})
    code, hint = refusal(post(service, "team/far", "echo ran"))
    assert (code, 'hosts = ["localhost:1"]' in hint) == ("not_allowed", True)
    service.approve("team/online/far", SHELL | {"step.toml": '[needs]\nhosts = ["localhost:1"]\n'})
    assert service.run("team/online/far", "--", "echo ran").out == "ran\n"


def test_the_steps_own_environment_cannot_be_collected(service):
    files = {"run.sh": 'gzip -c "$1" > out.gz'}
    path = declaring('[{ name = "file", type = "path" }]') + '[sandbox]\nread = ["data"]\n'
    for name, toml in (("team/pack", NEEDS_SECRET), ("team/pack-path", path)):
        service.approve(name, files | {"step.toml": toml})
        answer = post(service, name, "/proc/self/environ", collect=["out.gz"])
        assert refusal(answer)[0] == "bad_arguments"
    assert "arguments = [" in refusal(post(service, "team/pack", "data"))[1]
    answer = post(service, "team/pack-path", "data", files={"data": "x"}, collect=["out.gz"])
    assert list(answer["files_base64"]) == ["out.gz"]


def test_an_old_version_gets_no_secret_unless_the_rule_lists_it(service):
    old = service.approve("team/mended", {"run.sh": LEAK, "step.toml": NEEDS_SECRET})
    new = service.approve("team/mended", DEPLOY)
    code, hint = refusal(post(service, f"team/mended@{old}"))
    assert (code, f'digests = ["{old}"]' in hint) == ("not_allowed", True)
    assert post(service, f"team/mended@{new}")["exit_code"] == 0
    harmless = service.approve("team/harmless", SHELL)
    service.approve("team/harmless", DEPLOY)
    assert post(service, f"team/harmless@{harmless}", ":")["exit_code"] == 0

    rule = f'[[allow]]\ncallers = ["agent"]\nnames = "team"\ndigests = ["{old}"]\n'
    with service.another(rules=f'{rule}secrets.DEPLOY_TOKEN = "{SECRETS}/deploy"') as own:
        assert own.run(f"team/mended@{old}").out == f"{SECRET[::-1]}\n"


def test_a_script_that_is_no_entry_gets_no_secret(service):
    files = {"run.sh": "echo ran", "tests/retry.sh": f'{LEAK}; "$@"', "step.toml": NEEDS_SECRET}
    service.approve("team/tested", files)
    for args in ([], ["sh", "-c", LEAK]):
        code, hint = refusal(post(service, "team/tested", *args, entry="tests/retry.sh"))
        assert (code, "[entry.default]" in hint) == ("not_allowed", True)
    service.approve("team/only", {"run.sh": "echo ran", "step.toml": NEEDS_SECRET})
    assert post(service, "team/only")["stdout"] == "ran\n"


@pytest.mark.parametrize("reads", ["", '"."', '"./"', '"data"'])
def test_a_sent_file_that_the_step_does_not_list_never_meets_a_secret(service, reads):
    toml = NEEDS_SECRET + (reads and f"[sandbox]\nread = [{reads}]\n")
    service.approve("team/sourcing", {"run.sh": ". ./config.sh", "step.toml": toml})
    for field in ("files", "existing"):
        code, hint = refusal(post(service, "team/sourcing", **{field: {"config.sh": LEAK}}))
        assert (code, 'read = ["config.sh"]' in hint) == ("unexpected_file", True)


def test_a_step_is_sent_what_it_lists_unless_that_looks_like_an_option(service):
    lists = TRUSTED["step.toml"] + '[sandbox]\nread = ["a/src"]\nwrite = ["log"]\n'
    service.approve("team/lint", SHELL | {"step.toml": lists})
    sent = {"files": {"a/src/a.py": "x"}, "existing": {"log": "y"}, "modes": {"a": 0o40755}}
    assert post(service, "team/lint", "cat a/src/* log", **sent)["stdout"] == "xy"
    for files in ({"a/src/--to-command=sh": ""}, {"a": ""}, {"log/x": ""}):
        assert refusal(post(service, "team/lint", ":", files=files))[0] == "unexpected_file"
        assert post(service, "team/shell", ":", files=files)["exit_code"] == 0


def test_an_optional_variable_is_a_secret_where_the_rule_has_it(service):
    toml = '[needs]\noptional_env = ["DEPLOY_TOKEN", "SERVICE_ONLY"]\n'
    files = {"run.sh": 'echo "[$DEPLOY_TOKEN$SERVICE_ONLY]"', "step.toml": toml}
    for name in ("team/optional", "team/online/optional"):
        service.approve(name, files)
    assert post(service, "team/optional")["stdout"] == "[***]\n"
    assert refusal(post(service, "team/optional", "x"))[0] == "bad_arguments"
    assert service.run("team/online/optional", "--", "x").out == "[]\n"


def test_the_log_has_arguments_on_one_line_without_secrets_and_the_receipt_has_none(service):
    before = len(service.process.log.read_text().splitlines())
    args = [": marker\ntoken:ci: forged\r\x1b[2K\u2028\x85", SECRET, *["x" * 5000] * 100]
    answer = post(service, "team/shell", *args)
    (line,) = service.process.log.read_text().splitlines()[before:]
    assert (line.isprintable(), len(line) < 20_000, "marker" in str(answer)) == (True, True, False)
    assert json.loads(re.search(r" args=(.*)", line)[1])[:2] == [args[0], "***"]


def test_a_derived_token_is_a_caller_of_its_own(service):
    for parent, label in ((service.token("other")[1], "ci"), (service.ci_token, "job")):
        with service.registry.session(token=parent) as session:
            derived = session.api.derive_token(label, ["read"])["token"]
        assert service.post({"ref": "team/deploy"}, derived).json()["code"] == "not_allowed"
