import random
import string

import pytest

from registry.content.bundles.secret_scan import (
    MAX_FINDINGS,
    SecretFinding,
    refuse_secret_in,
    refuse_secrets,
)
from registry.core.bundle import Bundle, File
from registry.errors import InputError


def noise(length, alphabet=string.ascii_letters + string.digits, seed=1):
    return "".join(random.Random(seed).choices(alphabet, k=length))


def find_secrets(bundle):
    try:
        refuse_secrets(bundle, ())
    except InputError as refusal:
        return [SecretFinding(**each) for each in refusal.details["findings"]]
    return []


def bundle_with(text, encoding="utf-8"):
    return Bundle([File("a.txt", text.encode(encoding))])


BEGIN = "-----BEGIN " + "RSA PRIVATE KEY-----"
TOKEN = "ghp_" + noise(36)
FAKES = [
    ("AWS access key", "AKIA" + noise(16, string.ascii_uppercase)),
    ("AWS secret key", "aws_secret_access_key = " + noise(40)),
    ("Azure storage key", f"AccountKey={noise(86)}=="),
    ("GitHub token", TOKEN),
    ("GitHub token", "github_pat_" + noise(82)),
    ("GitLab token", "glpat-" + noise(20)),
    ("Google API key", "AIza" + noise(35)),
    ("Anthropic key", "sk-ant-api03-" + noise(95)),
    ("OpenAI key", "sk-proj-" + noise(100)),
    ("Hugging Face token", "hf_" + noise(34, string.ascii_letters)),
    ("npm token", "npm_" + noise(36)),
    ("registry token", "sreg_" + noise(64, "0123456789abcdef")),
    ("Slack token", "xoxb-" + "1837465092-" * 2 + noise(24)),
    ("Stripe key", "sk_live_" + noise(24)),
    ("private key", f"{BEGIN}\r\n{noise(64)}\r\n"),
    ("private key", f"{BEGIN}\\n+{noise(63)}\\n"),
    ("private key", f"{BEGIN}\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES,00\n\n{noise(64)}"),
]


@pytest.mark.parametrize(("kind", "secret"), FAKES, ids=[kind for kind, _ in FAKES])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
def test_a_secret_is_found_with_its_line(kind, secret, encoding):
    findings = find_secrets(bundle_with(f'one\ntwo\nkey = "{secret}"\n', encoding))
    assert [finding[:3] for finding in findings] == [("a.txt", 3, kind)]


def test_examples_and_placeholders_pass():
    harmless = ["AKIA" + "IOSFODNN7EXAMPLE", "ghp_" + "x" * 36, f"{BEGIN}\n...\n", "w" + TOKEN]
    harmless += ["ghp_" + string.ascii_lowercase + string.digits, BEGIN * 10_000, "sk-" * 100_000]
    assert find_secrets(bundle_with("\n".join(harmless))) == []


def test_a_refusal_names_the_place_and_an_id_that_accepts_only_that_secret():
    with pytest.raises(InputError) as caught:
        refuse_secrets(bundle_with(TOKEN), [])
    error = caught.value
    identifier = error.details["findings"][0]["id"]
    assert error.code == "secret_found"
    assert "'a.txt' line 1" in error.message
    assert f"--allow-secret {identifier}" in error.hint
    assert TOKEN[4:12] not in repr(vars(error))
    refuse_secrets(bundle_with(f"moved\n{TOKEN}"), [identifier])
    for other in (bundle_with("ghp_" + noise(36, seed=2)), Bundle([File("b", TOKEN.encode())])):
        with pytest.raises(InputError, match="secret"):
            refuse_secrets(other, [identifier])


def test_accepting_all_that_were_listed_does_not_accept_the_rest():
    bundle = bundle_with("\n".join("ghp_" + noise(36, seed=n) for n in range(MAX_FINDINGS + 1)))
    with pytest.raises(InputError, match=f"line {MAX_FINDINGS + 1}"):
        refuse_secrets(bundle, [finding.id for finding in find_secrets(bundle)])


def test_notes_are_scanned():
    refuse_secret_in("looks fine \udcff", "the note")
    with pytest.raises(InputError, match="in the note") as caught:
        refuse_secret_in(f"leaked {TOKEN}", "the note")
    assert caught.value.code == "secret_found"


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("uv.lock", 'source = {{ registry = "https://ci:{}@index.test/simple" }}'),
        ("a/requirements-dev.txt", "--extra-index-url https://ci:{}@index.test/simple"),
        ("pyproject.toml", 'url = "https://{}@index.test/"'),
        ("a.py", '# /// script\n# tool.uv.index-url = "https://ci:{}@index.test"\n# ///'),
        (".npmrc", "//index.test/:_authToken={}"),
        (".yarnrc.yml", 'npmAuthToken: "{}"'),
    ],
)
def test_an_indexs_credential_is_found_among_package_settings(path, text):
    def kinds(path, value):
        bundle = Bundle([File(path, text.format(value).encode())])
        return [each.kind for each in find_secrets(bundle)]

    assert kinds(path, noise(20)) == ["package index credential"]
    for harmless in ("${INDEX_TOKEN_OF_THE_CI}", "password", "****", "YOUR_TOKEN_GOES_HERE"):
        assert kinds(path, harmless) == []
