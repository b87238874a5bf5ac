"""serve, init, login, status and token: from nothing to a client that verifies."""

import re
import socket
import stat

import pytest

from registry.cli.parser import command_names
from registry.client.settings import load_settings, read_saved, save, settings_path
from registry.home import find_home
from registry.testing.registry import LocalRegistry
from tests.support.commands import server_process
from tests.support.stub_servers import answering

OTHER_PIN = "sha256:" + "1" * 64


def test_the_first_serve_saves_a_token_once_and_never_prints_it(tmp_path, cli):
    with server_process(tmp_path) as server:
        token = load_settings().token
        status = cli("status", "--json").json
        assert (status["url"], status["pin"], status["scopes"]) == (server.url, None, ["admin"])
        assert cli("init", "--name", "Ada L", "--json").json["link"].endswith("&name=Ada+L")
    assert token not in server.output.read_text()
    assert stat.S_IMODE(settings_path(find_home()).stat().st_mode) == 0o600

    saved = settings_path(find_home()).read_text()
    with server_process(tmp_path):
        assert settings_path(find_home()).read_text() == saved


def test_a_busy_port_is_named(cli):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        done = cli("serve", "--port", busy.getsockname()[1])
    assert (done.code, "cannot_listen" in done.err) == (64, True)
    assert not find_home().data.exists()


@pytest.mark.parametrize(
    ("kind", "code"),
    [(["ed25519"], "plain_ssh_key"), (["ecdsa-sk", "no-touch-required"], "no_presence")],
)
def test_init_refuses_a_key_that_shows_no_presence(cli, new_ssh_key, kind, code):
    key = new_ssh_key(*kind)
    with LocalRegistry(person=None) as registry:
        done = cli("init", "--name", "Ada", "--ssh-key", key, "--json", env=registry.env)
        assert (done.code, done.json["code"]) == (77, code)
        assert cli("status", "--json", env=registry.env).json["head"] is None


def test_init_never_replaces_a_saved_pin(cli, new_ssh_key):
    with LocalRegistry(person=None) as registry:
        save(find_home(), registry.url, pin=OTHER_PIN)
        done = cli("init", "--name", "Ada", "--ssh-key", new_ssh_key(), env=registry.env)
    assert "An older pin" in done.out
    assert read_saved(find_home()).of(registry.url).pin == OTHER_PIN


def test_login_saves_only_a_pin_that_verifies(sqlite_registry, cli):
    url, pin, env = (
        sqlite_registry.url,
        sqlite_registry.pin,
        {"REGISTRY_TOKEN": sqlite_registry.token},
    )
    assert cli("login", url, "--pin", OTHER_PIN, "--json", env=env).json["code"] == "wrong_registry"
    unasked = cli("login", url, "--json", env=env, stdin="y\n")
    assert (unasked.json["code"], pin in unasked.err) == ("no_pin", True)
    assert not settings_path(find_home()).exists()

    assert cli("login", url.upper() + "/", "--pin", pin.upper(), env=env).code == 0
    status = cli("status", "--json").json
    assert (status["url"], status["pin"], status["head"]["seq"]) == (url, pin, 1)


def test_a_saved_token_and_pin_stay_with_their_url(cli):
    save(find_home(), "http://localhost:1", token="saved-token", pin=OTHER_PIN)
    sent = []
    with answering(
        lambda request: (sent.append(request.headers["Authorization"]), (500, {}))[1]
    ) as url:
        cli("status", env={"REGISTRY_URL": url})
        assert cli("check", "x", "--json", env={"REGISTRY_URL": url}).json["reason"] == "no_pin"
    assert sent == [None]


def test_a_mistake_in_the_settings_names_the_file_and_the_key(cli):
    path = settings_path(find_home())
    path.parent.mkdir(parents=True)
    path.write_bytes(b'\xef\xbb\xbf[registries."http://localhost:1"]\r\ntokn = "x"\r\n')
    done = cli("status")
    assert done.code == 64
    assert all(text in done.err for text in (str(path), "tokn", "Did you mean 'token'"))


def test_a_local_token_works_on_the_running_server(registry, database_url, cli):
    words = ["token", "create", "ci", "--scope", "read", "--local", "--json"]
    token = cli(*words, env={"REGISTRY_DATABASE_URL": database_url}).json["token"]
    status = cli("status", "--json", env=registry.env | {"REGISTRY_TOKEN": token}).json
    assert (status["caller"], status["scopes"]) == ("token ci", ["read"])


@pytest.mark.parametrize(
    "words",
    [
        ["chek"],
        ["check"],
        ["check", "A B"],
        ["check", "a@sha256:12"],
        ["run", "a", "--row"],
        ["token"],
    ],
    ids=" ".join,
)
def test_bad_usage_exits_with_64_and_one_json_value(cli, words):
    done = cli(*words, "--json")
    assert (done.code, done.json["code"].startswith("bad_")) == (64, True)
    assert done.json["next"] in done.err


def test_login_replaces_a_saved_token_and_warns_of_another_pin(cli, sqlite_registry):
    registry = sqlite_registry
    login = ("login", registry.url, "--pin", registry.pin)
    assert cli(*login, stdin=registry.token).code == 0
    assert cli(*login, stdin=registry.create_token("read")).code == 0
    assert cli(*login, stdin="\n").code == 0
    assert cli("status", "--json").json["scopes"] == ["read"]

    assert "NOT the pin" not in cli("login", registry.url).err
    assert "NOT the pin" in cli("login", registry.url, env={"REGISTRY_PIN": OTHER_PIN}).err


@pytest.mark.parametrize("words", [[], ["--help"]])
def test_the_help_lists_a_dozen_commands_and_leads_to_the_rest(cli, words):
    done = cli(*words)
    assert (done.code, len(re.findall(r"(?m)^  (\S+)", done.out))) == (0, 12)
    assert "registry --help --all" in done.out


@pytest.mark.parametrize("words", [["--help", "--all"], ["--all", "-h"]])
def test_the_whole_help_lists_every_command_once(cli, words):
    done = cli(*words)
    assert done.code == 0
    assert sorted(re.findall(r"(?m)^  (\S+)", done.out)) == command_names()
