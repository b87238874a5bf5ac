import json

import pytest

from registry.errors import InputError, RegistryError
from registry.lab.models.config import parse_model_map, read_model_map
from registry.lab.models.role_call import require_ready

MAP = """
[roles.writer]
provider = "openai"
model = "small"
base_url = "http://LOCALHOST:8080/v1/"
key_variable = "WRITER_KEY"
parameters = { temperature = 0 }
prices = { input = 2, output = 8 }

[roles.coder]
provider = "claude-code"
model = "sonnet"
"""
OPENAI = 'provider = "openai"\nmodel = "m"\n'
CLAUDE = 'provider = "claude-code"\nmodel = "m"\n'
PASTED = "sk-proj-" + "q7Lx2VbN9rTz4KmW" * 3


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "models.toml").write_text(text)
        return read_model_map(tmp_path / "models.toml")

    return read


def test_the_json_form_has_every_default_and_reads_back(read, tmp_path):
    models = read(MAP)
    frozen = json.loads(json.dumps(models.to_json()))
    assert frozen["roles"] == {
        "coder": {
            "provider": "claude-code",
            "model": "sonnet",
            "key_variable": "ANTHROPIC_API_KEY",
            "home": "vanilla",
        },
        "writer": {
            "provider": "openai",
            "model": "small",
            "base_url": "http://localhost:8080/v1",
            "key_variable": "WRITER_KEY",
            "parameters": {"temperature": 0},
            "prices": {"input": 2, "cached": 2, "cache_write": 2, "output": 8},
        },
    }
    assert parse_model_map(frozen, "the cohort", tmp_path).roles == models.roles


def test_key_variables_include_usual_ones_that_no_role_names(read):
    assert {"WRITER_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY"} <= read(MAP).key_variables


def test_an_unknown_role_suggests_the_nearest(read):
    with pytest.raises(InputError) as caught:
        read(MAP).role("writter")
    assert (caught.value.code, caught.value.hint) == ("unknown_role", "Did you mean 'writer'?")


@pytest.mark.parametrize(
    ("body", "key", "fix"),
    [
        ('model = "m"', "provider", "Add provider"),
        ('provider = "claude"\nmodel = "m"', "provider", "Did you mean 'claude-code'?"),
        ('provider = "openai"', "model", "Add model"),
        ('provider = "pi"\nmodel = "--help"', "model", "the name that the provider uses"),
        ('provider = "pi"\nmodel = "m"', "key_variable", "variable that Pi reads"),
        ('provider = "command"', "command", "Add command"),
        ('provider = "command"\ncommand = "sh x"', "command", "each item in quotes"),
        (OPENAI + "temperature = 0", "temperature", "Did you mean 'parameters'?"),
        (OPENAI + 'home = "vanilla"', "home", "The keys here are"),
        (OPENAI + 'base_url = "localhost:8080"', "base_url", "http://localhost:8080/v1"),
        (OPENAI + 'key_variable = "REGISTRY_TOKEN"', "key_variable", "registry's own"),
        (OPENAI + "parameters = { stream = true }", "parameters.stream", "Remove it"),
        (OPENAI + "parameters = { seed = 2026-01-01 }", "parameters.seed", "in quotes"),
        (OPENAI + 'parameters = { base_url = "x" }', "parameters.base_url", "Move it above"),
        (OPENAI + "prices = { input = 1 }", "prices.output", "Add output"),
        (OPENAI + 'prices = { input = "$1", output = 1 }', "prices.input", "Write digits"),
        (CLAUDE + "parameters = { seed = 1 }", "parameters", "Did you mean 'arguments'?"),
        (CLAUDE + 'pass_variables = ["REGISTRY_TOKEN"]', "pass_variables", "registry's own"),
        (CLAUDE + 'home = "absent"', "home", '"vanilla"'),
        (CLAUDE + 'home = "."', "home", "move its files into ./.claude"),
    ],
)
def test_a_mistake_names_the_role_the_key_and_the_fix(read, body, key, fix):
    with pytest.raises(InputError) as caught:
        read(f"[roles.writer]\n{body}")
    assert caught.value.code == "bad_model_map"
    assert f"models.toml: roles.writer.{key} " in caught.value.message
    assert fix in caught.value.hint


@pytest.mark.parametrize("text", [f"[writer]\n{OPENAI}", f"[roles]\n{OPENAI}"])
def test_a_role_under_the_wrong_heading_is_shown_the_right_one(read, text):
    with pytest.raises(InputError) as caught:
        read(text)
    assert "[roles.NAME]" in caught.value.hint


@pytest.mark.parametrize(
    "line",
    [
        'api_key = "hunter2"',
        f'base_url = "https://localhost/{PASTED}/v1"',
        'key_variable = "gsk_hunter2"',
        'base_url = "https://me:hunter2@localhost/v1"',
        'base_url = "https://localhost/v1?key=hunter2"',
        'parameters = { api_key = "hunter2" }',
        f'parameters = {{ user = "{PASTED}" }}',
    ],
)
def test_a_key_in_the_map_is_refused_without_being_quoted(read, line):
    with pytest.raises(InputError) as caught:
        read(f"[roles.writer]\n{OPENAI}{line}")
    assert caught.value.code == "bad_model_map"
    assert "hunter2" not in str(vars(caught.value))
    assert PASTED not in str(vars(caught.value))


@pytest.mark.parametrize(
    ("provider", "typed", "expected"),
    [
        ("openai", "http://localhost/v1/chat/completions", "http://localhost/v1"),
        ("anthropic", "http://localhost/v1", "http://localhost"),
        ("claude-code", "http://localhost/proxy/v1/messages", "http://localhost/proxy"),
    ],
)
def test_a_pasted_endpoint_becomes_the_base_url(read, provider, typed, expected):
    models = read(f'[roles.a]\nprovider = "{provider}"\nmodel = "m"\nbase_url = "{typed}"')
    assert models.role("a").base_url == expected


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"absent\.toml' cannot be read"):
        read_model_map(tmp_path / "absent.toml")


@pytest.mark.parametrize(
    ("name", "env", "cause"),
    [
        ("writer", {}, "WRITER_KEY, which is not set"),
        ("writer", {"WRITER_KEY": "hunter2\nmore"}, "WRITER_KEY, which holds a space"),
        ("coder", {"ANTHROPIC_API_KEY": "k"}, "'claude', which is not on PATH"),
    ],
)
def test_what_a_role_lacks_is_known_before_a_call(read, tmp_path, name, env, cause):
    with pytest.raises(RegistryError) as caught:
        require_ready(read(MAP).role(name), env | {"PATH": str(tmp_path)})
    assert caught.value.code == "needs_missing"
    assert cause in caught.value.message
    assert "hunter2" not in caught.value.message
