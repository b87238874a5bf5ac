import json
import socket
import traceback
from pathlib import Path

import pytest

from registry.errors import InputError, TimedOutError
from registry.lab.models.config import parse_model_map
from registry.lab.models.reply import (
    BadOutputError,
    CallError,
    CallTimedOutError,
    ProviderError,
    Usage,
    retry_delay,
)
from registry.lab.models.role_call import call
from registry.lab.models.structured_output import parse_output
from tests.support.stub_provider import Fail, Hang, Raw, Say

KEY = "stand-in-key-0451"
PRICES = {"input": 2, "cached": 0.5, "cache_write": 3, "output": 10}
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
both_apis = pytest.mark.parametrize("api", ["openai", "anthropic"])


@pytest.fixture
def ask(provider):
    def ask(api="openai", *, timeout=60, system=None, schema=None, **settings):
        table = {"provider": api, "model": "small", "base_url": f"{provider.url}/v1"}
        table = {k: v for k, v in (table | {"key_variable": "KEY"} | settings).items() if v}
        role = parse_model_map({"roles": {"writer": table}}, "map", Path()).role("writer")
        env = {"KEY": f"{KEY}\n", "OPENAI_API_KEY": KEY, "ANTHROPIC_API_KEY": KEY}
        return call(role, "Hi", env=env, timeout=timeout, system=system, schema=schema)

    return ask


def failure(kind, ask, *args, **settings):
    with pytest.raises(kind) as caught:
        ask(*args, **settings)
    return caught.value


def raw(document):
    return Raw(json.dumps(document).encode())


def completion(content="Hi", finish="stop", **rest):
    return raw({"choices": [{"message": {"content": content}, "finish_reason": finish}]} | rest)


def test_an_openai_request(provider, ask):
    ask("openai", system="Be brief.", parameters={"seed": 7})
    [(path, headers, body)] = provider.requests
    assert (path, headers["authorization"]) == ("/v1/chat/completions", f"Bearer {KEY}")
    messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}]
    assert body == {"model": "small", "seed": 7, "messages": messages}


def test_an_anthropic_request(provider, ask):
    ask("anthropic", system="Be brief.")
    [(path, headers, body)] = provider.requests
    assert (path, headers["x-api-key"]) == ("/v1/messages", KEY)
    assert headers["anthropic-version"] == "2023-06-01"
    assert body.pop("messages") == [{"role": "user", "content": "Hi"}]
    assert body == {"model": "small", "max_tokens": 16000, "system": "Be brief."}


@both_apis
def test_another_server_gets_no_key_unless_the_role_names_one(provider, ask, api):
    ask(api, key_variable=None)
    assert KEY not in str(provider.requests)


@both_apis
def test_usage_means_the_same_on_both_apis(provider, ask, api):
    provider.script(Say("Hello.", "small-2026", 1000, cached_tokens=400, output_tokens=50))
    reply = ask(api, prices=PRICES)
    assert (reply.text, reply.output, reply.model) == ("Hello.", "Hello.", "small-2026")
    assert reply.usage == Usage(1000, 400, 50, pytest.approx(0.0019))
    assert reply.seconds > 0
    assert ask(api).usage.cost is None


def test_tokens_written_to_the_cache_are_input_at_their_own_price(provider, ask):
    usage = {"input_tokens": 10, "cache_creation_input_tokens": 1000, "output_tokens": 1}
    content = [{"type": "thinking", "thinking": "Hm."}, {"type": "text", "text": "Yes."}]
    provider.script(raw({"content": content, "usage": usage}))
    reply = ask("anthropic", prices=PRICES)
    assert (reply.text, reply.usage) == ("Yes.", Usage(1010, None, 1, pytest.approx(0.00303)))


@pytest.mark.parametrize(
    ("usage", "expected"),
    [
        (None, Usage()),
        ({"prompt_tokens": 0, "completion_tokens": 0}, Usage()),
        ({"prompt_tokens": 5, "completion_tokens": "2"}, Usage(5)),
        ({"prompt_tokens": 5, "completion_tokens": 2, "total_tokens": 14}, (5, None, 9, 0.0001)),
    ],
)
def test_what_a_server_leaves_out_is_unknown(provider, ask, usage, expected):
    provider.script(completion(usage=usage))
    reply = ask(prices=PRICES)
    assert (reply.usage, reply.model) == (expected, None)


@both_apis
@pytest.mark.parametrize(
    ("answer", "code", "retryable"),
    [
        (Fail(400), "provider_rejected", False),
        (Fail(401), "provider_unauthorized", False),
        (Fail(402), "provider_quota", False),
        (Fail(403), "provider_unauthorized", False),
        (Fail(404), "provider_rejected", False),
        (Fail(408), "provider_failed", True),
        (Fail(429), "provider_rate_limited", True),
        (Fail(429, kind="insufficient_quota"), "provider_quota", False),
        (Fail(429, kind="billing_not_active"), "provider_quota", False),
        (Fail(429, kind="project_spend_limit_exceeded"), "provider_quota", False),
        (Fail(400, "You have reached your specified API usage limits."), "provider_quota", False),
        (Fail(500), "provider_failed", True),
        (Fail(503), "provider_overloaded", True),
        (Fail(529), "provider_overloaded", True),
        (Raw(b"", 500, (("x-should-retry", "false"),)), "provider_failed", False),
        (Raw(b"<h1>Bad Gateway</h1>", 502), "provider_failed", True),
        (Raw(b"", 307, (("Location", "/elsewhere"),)), "provider_rejected", False),
        (Raw(b"<h1>Welcome</h1>"), "provider_failed", True),
        (Raw(b'{"choices": [3], "content": 3}'), "provider_failed", True),
        (Raw(b'{"error": {"code": 429}}'), "provider_rate_limited", True),
        (Raw(b"{", 200, (("Content-Length", "99"),)), "provider_answer_lost", True),
    ],
)
def test_a_provider_failure_says_whether_to_try_again(provider, ask, api, answer, code, retryable):
    provider.script(answer)
    error = failure(ProviderError, ask, api)
    assert (error.code, error.retryable, error.reply.usage) == (code, retryable, Usage())
    assert error.message.startswith("Role 'writer': ")
    assert len(provider.requests) == 1


def test_a_server_that_is_not_listening(ask):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        error = failure(ProviderError, ask, base_url=f"http://127.0.0.1:{unused.getsockname()[1]}")
    assert error.code == "provider_unreachable"


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "7"}, 7),
        ({"Retry-After": "7", "retry-after-ms": "6500"}, 6.5),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 0),
        ({"Retry-After": "soon"}, pytest.approx(1.75, abs=0.25)),
        ({"Retry-After": "inf"}, pytest.approx(1.75, abs=0.25)),
    ],
)
def test_the_wait_is_the_providers_or_else_doubles(provider, ask, headers, seconds):
    provider.script(Raw(b"", 429, tuple(headers.items())))
    error = failure(ProviderError, ask)
    assert retry_delay(error, 3) == seconds
    assert retry_delay(error, 5000) <= 30


@pytest.mark.parametrize("answer", [Hang(), Raw(b"{", drip=True)])
def test_the_time_limit_covers_the_whole_answer(provider, ask, answer):
    provider.script(answer)
    error = failure(CallTimedOutError, ask, timeout=0.3)
    assert isinstance(error, TimedOutError)
    assert (error.code, error.exit_code) == ("timed_out", 124)


@both_apis
@pytest.mark.parametrize(
    ("answer", "code"),
    [
        (Say('{"city": "Oslo"}', stop="length"), "output_truncated"),
        (Say("No.", stop="refusal"), "output_refused"),
        (Say(" \n"), "output_empty"),
        (Say("Oslo"), "output_not_json"),
        (Say('{"city": 3}'), "output_off_schema"),
    ],
)
def test_bad_output_is_not_the_providers_failure_and_is_counted(provider, ask, api, answer, code):
    provider.script(answer)
    error = failure(BadOutputError, ask, api, schema=CITY)
    assert (error.code, error.reply.usage, error.reply.output) == (code, (100, 0, 10, None), None)


def test_a_content_filter_is_a_refusal(provider, ask):
    provider.script(completion(finish="content_filter"))
    assert failure(BadOutputError, ask).code == "output_refused"


def test_a_schema_goes_in_each_apis_own_field(provider, ask):
    provider.script(Say('{"city": "Oslo"}'))
    assert ask("openai", schema=CITY).output == {"city": "Oslo"}
    ask("anthropic", schema=CITY, parameters={"output_config": {"effort": "low"}})
    openai, anthropic = (request.body for request in provider.requests)
    assert openai["response_format"]["json_schema"] == {"name": "output", "schema": CITY}
    described = {"type": "json_schema", "schema": CITY}
    assert anthropic["output_config"] == {"effort": "low", "format": described}
    assert openai["messages"] == anthropic["messages"] == [{"role": "user", "content": "Hi"}]


def test_bounds_that_anthropic_refuses_go_in_the_prompt_and_are_still_checked(provider, ask):
    provider.script(Say('{"city": "Oslo"}'))
    bounded = CITY | {"properties": {"city": {"type": "string", "maxLength": 3}}}
    assert "$.city" in failure(BadOutputError, ask, "anthropic", schema=bounded).message
    body = provider.requests[0].body
    assert body["output_config"]["format"]["schema"] == CITY
    assert "maxLength" in body["messages"][0]["content"]


@pytest.mark.parametrize(
    ("api", "schema", "parameters"),
    [
        ("anthropic", {"type": "object"}, None),
        ("openai", {"type": ["object", "null"]}, None),
        ("openai", CITY, {"response_format": {"type": "json_object"}}),
    ],
)
def test_a_schema_that_cannot_be_sent_goes_in_the_prompt(provider, ask, api, schema, parameters):
    provider.script(Say('Here it is:\n```json\n{"city": "Oslo"}\n```'))
    assert ask(api, schema=schema, parameters=parameters).output == {"city": "Oslo"}
    assert "json_schema" not in str(provider.requests[0].body)
    assert json.dumps(schema) in provider.requests[0].body["messages"][0]["content"]


def test_a_schema_for_a_string_describes_the_text_itself():
    assert parse_output("Oslo", {"type": "string"}) == "Oslo"
    error = failure(BadOutputError, parse_output, "Oslo", {"type": "string", "maxLength": 3})
    assert (error.code, error.reply.text) == ("output_off_schema", "Oslo")


# As an error, the library's warning about fetching would hide the fetch.
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_reference_in_a_schema_is_never_fetched(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    schema = {"$ref": (tmp_path / "any.json").as_uri()}
    assert failure(InputError, parse_output, "3", schema).code == "bad_schema"


@pytest.mark.parametrize(
    "answer",
    [
        Fail(401, f"Wrong key: {KEY}"),
        Raw(f"{'x' * 232}{KEY}{'x' * 999}".encode(), 500),
        Say(f"Your key is {KEY}", model=KEY),
    ],
)
def test_no_part_of_a_key_reaches_an_error(provider, ask, answer):
    provider.script(answer)
    error = failure(CallError, ask, schema=CITY)
    assert KEY[:8] not in str(vars(error)) + "".join(traceback.format_exception(error))
    assert "[key]" in str(vars(error))


def test_a_reply_is_text_that_can_be_stored(provider, ask):
    provider.script(Say(f"{KEY} \ud800"))
    assert ask().output == "[key] ?"


def test_anthropic_is_sent_no_schema_with_more_optional_properties_than_it_takes(provider, ask):
    provider.script(Say("{}"))
    for count in (23, 24):
        inner = {
            "type": "object",
            "properties": {f"p{n}": {"type": "string"} for n in range(count)},
        }
        ask("anthropic", schema={"type": "object", "properties": {"inner": inner}})
    assert ["output_config" in each.body for each in provider.requests] == [True, False]
    assert '"p23"' in provider.requests[1].body["messages"][0]["content"]


def test_an_enum_that_anthropic_gives_in_another_case_is_spelt_as_the_schema_does(provider, ask):
    kinds = {"type": "array", "items": {"type": "string", "enum": ["Bug fix", "feature"]}}
    schema = {"type": "object", "properties": {"kinds": kinds, "note": {"type": "string"}}}
    provider.script(Say('{"kinds": ["Bug Fix", "feature"], "note": "Feature"}'))
    output = ask("anthropic", schema=schema).output
    assert output == {"kinds": ["Bug fix", "feature"], "note": "Feature"}
