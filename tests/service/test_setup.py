"""Setting the service up, what it refuses to start with, `doctor`, and the guide's example."""

import re
from contextlib import ExitStack
from pathlib import Path

import pytest

from registry.server.auth.tokens import OPERATOR, create_token, revoke_token
from registry.testing.registry import LocalRegistry
from tests.support.databases import free_port
from tests.support.hosts import (
    ACCOUNT,
    CONFIG,
    HOME,
    REGISTRY,
    SOCKET,
    scratch_host,
)
from tests.support.manual import examples
from tests.support.programs import ROOT, require
from tests.support.steps import wait_until

SETUP = (*REGISTRY, "runner", "setup", "--caller", "agent", "--names", "team")
UNIT = f"/etc/systemd/system/{ACCOUNT}.service"


def test_setup_shows_its_plan_and_changes_nothing_unasked():
    with scratch_host() as host:
        shown = host.run("root", *SETUP, "--dry-run")
        assert all(each in shown.out for each in (ACCOUNT, CONFIG, UNIT, "ExecStart="))
        assert "(declined)" in host.run("root", *SETUP, stdin="n\n").err
        assert "(needs_root)" in host.run("agent", *SETUP, "--yes").err
        assert "is root" in host.run("root", *SETUP, "--caller", "root", "--yes").err
        assert not host.path("/etc/script-registry").exists()
        assert ACCOUNT not in host.path("/etc/passwd").read_text()


def test_the_unit_passes_systemd_analyze_and_a_second_setup_keeps_everything(service):
    assert service.host.run("root", require("systemd-analyze"), "verify", UNIT) == (0, "", "")
    before = service.host.path(CONFIG).read_text()
    assert service.host.run("root", *SETUP, "--yes", "--json").json["create"] == []
    assert service.host.path(CONFIG).read_text() == before


@pytest.mark.parametrize(
    ("mistake", "named"),
    [
        ("chmod 644 config", "read the config, {}/config"),
        ("chmod 644 keys/secret", "read a secret, {}/keys/secret"),
        ("chown agent keys/secret", "agent could read a secret, {}/keys/secret"),
        ("chmod 777 keys", "change a secret, {0}/keys/secret, through {0}/keys"),
        ("chmod 755 home home/data", "enter the service's own folder, {}/home/data"),
        ("chmod 777 bin", "change a folder of programs, {}/bin"),
        ("rmdir bin; ln -s /tmp/absent/bin bin", "change a folder of programs, /tmp"),
        ("install -o agent /dev/null uv; ln -s ../uv bin", "change a program, {}/bin/uv"),
        ("install -m 644 /dev/null runner.env", "token and pin, {}/runner.env"),
        (f"sed -i s/agent/{ACCOUNT}/ config", f"{ACCOUNT} could read the config"),
    ],
)
def test_the_service_refuses_to_start_with_what_a_caller_could_reach(service, mistake, named):
    folder = f"{service.folder}-service"
    rule = 'callers = ["agent"]\nnames = "team"\nsecrets = { A = "keys/secret" }'
    service.host.shell(
        f"install -d {folder}/keys {folder}/bin; "
        f"install -d -m 700 -o {ACCOUNT} {folder}/home {folder}/home/data"
    )
    service.host.write(f"{folder}/keys/secret", "value")
    # The socket is taken, so a service that missed the mistake ends too, with another message.
    service.host.write(f"{folder}/config", f'socket = "{SOCKET}"\n[[allow]]\n{rule}\n')
    service.host.shell(f"cd {folder}; {mistake}")
    env = service.env | {"REGISTRY_HOME": f"{folder}/home", "PATH": f"{folder}/bin:/usr/bin"}
    serve = (*REGISTRY, "runner", "serve", "--config", f"{folder}/config")
    done = service.host.run(ACCOUNT, *serve, env=env)
    assert (done.code, done.out) == (64, "")
    assert "(exposed)" in done.err
    assert named.format(folder) in done.err


def test_a_secret_among_the_files_that_every_step_sees_is_refused(service):
    service.host.shell("mkdir -p /etc/ssl/certs")
    service.host.write("/etc/ssl/certs/deploy", "value")
    rule = 'callers = ["agent"]\nnames = "team"\nsecrets = { A = "/etc/ssl/certs/deploy" }'
    service.host.write(f"{CONFIG}3", f'socket = "{SOCKET}"\n[[allow]]\n{rule}\n')
    env = service.env | {"REGISTRY_HOME": f"{HOME}/3"}
    done = service.host.run(
        ACCOUNT, *REGISTRY, "runner", "serve", "--config", f"{CONFIG}3", env=env
    )
    assert ("(exposed)" in done.err, "/etc/ssl/certs/deploy" in done.err) == (True, True)


def test_a_value_in_place_of_a_secrets_path_is_named_and_not_repeated(service):
    rule = 'callers = ["agent"]\nnames = "team"\nsecrets = { DEPLOY = "pasted-5d1c" }'
    service.host.write(f"{CONFIG}4", f'socket = "{SOCKET}"\n[[allow]]\n{rule}\n')
    serve = (*REGISTRY, "runner", "serve", "--config", f"{CONFIG}4")
    done = service.host.run(ACCOUNT, *serve, env=service.env | {"REGISTRY_HOME": f"{HOME}/4"})
    assert [each in done.err for each in ("(bad_secret)", "DEPLOY", "pasted")] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("wrong", ["token", "scope", "pin"])
def test_the_service_refuses_to_start_with_a_wrong_token_or_pin(service, wrong):
    setting, code = {
        "token": ({"REGISTRY_TOKEN": "wrong"}, "service_unauthorized"),
        "scope": ({"REGISTRY_TOKEN": service.ci_token}, "service_unauthorized"),
        "pin": ({"REGISTRY_PIN": f"sha256:{'0' * 64}"}, "wrong_registry"),
    }[wrong]
    # The socket is taken, so a service that missed the mistake ends too, with another code.
    env = service.env | setting | {"REGISTRY_HOME": f"{HOME}/{wrong}"}
    done = service.host.run(ACCOUNT, *REGISTRY, "runner", "serve", "--config", CONFIG, env=env)
    assert (done.code, f"({code})" in done.err) == (64, True)


def test_a_token_that_is_revoked_later_is_called_the_services_own(service):
    token, secret = create_token(service.registry.context, OPERATOR, "short", ["report"])
    with service.another(env={"REGISTRY_TOKEN": secret}) as other:
        revoke_token(service.registry.context, OPERATOR, token.id)
        env = {"REGISTRY_RUNNER": f"unix:{other.socket}", "REGISTRY_URL": service.registry.url}
        doctor = service.host.run("agent", *REGISTRY, "doctor", "--json", env=env)
        done = other.run("team/deploy")
    assert "service_unauthorized" in [each["code"] for each in doctor.json["findings"]]
    assert (done.out, "(service_unauthorized)" in done.err) == ("", True)


def test_doctor_reports_the_level_only_when_it_can_see_it(service):
    def doctor(user, address=f"unix:{SOCKET}"):
        env = {"REGISTRY_RUNNER": address, "REGISTRY_URL": service.registry.url}
        if address == service.url:
            env |= service.env | {"REGISTRY_TOKEN": service.ci_token}
        answer = service.host.run(user, *REGISTRY, "doctor", "--json", env=env).json
        (finding,) = (each for each in answer["findings"] if each["check"] == "runner")
        return finding["code"], answer["protection"]["level"]

    assert doctor("agent") == ("ok", "runner_service")
    assert doctor("stranger") == ("not_allowed", "same_user")
    assert doctor("agent", service.url) == ("ok", "same_user")


def test_the_manuals_agent_posts_through_the_step_and_not_by_itself():
    blocks, port = examples("docs/how-to/keep-secrets.md"), str(free_port())
    with scratch_host() as host, LocalRegistry() as registry, ExitStack() as stack:
        host.shell(f"mkdir /run/bin /run/checkout; cp -r {ROOT}/examples /run/checkout")
        host.shell(f"grep -rl 8790 /run/checkout | xargs sed -i s/8790/{port}/")
        host.path("/run/bin/registry").write_text(f'#!/bin/sh\nexec {" ".join(REGISTRY)} "$@"\n')
        host.path("/run/bin/registry").chmod(0o755)
        path = {"PATH": "/run/bin:/usr/bin:/usr/sbin"}

        def run(user, label, env, **options):
            return host.run(
                user, "sh", "-ec", blocks[label], env=path | env, cwd="/run/checkout", **options
            )

        admin = registry.env | {"REGISTRY_HOME": "/run/admin"}
        assert run("root", "service-publish", admin).code == 0
        registry.approve("team/post-message")
        assert run("root", "service-setup", admin, stdin="y\n").code == 0
        assert run("root", "service-secret", admin).code == 0
        config = host.path(CONFIG).read_text().partition("[[allow]]")[0] + blocks["service-rule"]
        host.write(CONFIG, config.replace("8790", port))

        # What `systemctl start` does, once the token is in the settings.
        settings = host.path("/etc/script-registry/runner.env").read_text()
        env = dict(re.findall(r"^(\w+)=(.*)", settings, re.M))
        host.make_service_folders()
        stack.enter_context(host.serving(env | {"REGISTRY_TOKEN": registry.create_token("report")}))
        with host.path("/run/board.log").open("w") as log:
            words = ("sh", "-c", f"exec {blocks['service-board']}")
            board = host.start("root", *words, cwd="/run/checkout", stdout=log, stderr=log)
        stack.enter_context(board)
        stack.callback(board.terminate)
        wait_until(lambda: f":{int(port):04X} " in Path("/proc/net/tcp").read_text())

        alone = run("agent", "service-alone", {})
        assert (alone.code, "401" in alone.err) == (1, True)
        assert run("agent", "service-run", {}) == (0, "posted as number 1\n", "")
        assert host.path("/run/board.log").read_text().count("board: ") == 1


def test_a_second_service_on_one_home_is_refused_and_leaves_the_first_alone(service):
    mark = service.host.path(f"{HOME}/data/runner/runs/mark")
    mark.touch()
    words = (*REGISTRY, "runner", "serve", "--config", CONFIG, "--json")
    done = service.host.run(ACCOUNT, *words, env=service.env | {"REGISTRY_HOME": HOME})
    assert (done.json["code"], mark.exists()) == ("cannot_listen", True)
    mark.unlink()
    assert service.run("team/shell", "--", "echo ran").out == "ran\n"
