"""When the real ssh-keygen does not sign, the error says why."""

from pathlib import Path

import pytest

from registry.errors import RegistryError
from registry.sdk.approve import SshKey
from tests.support.security_keys import ssh_keygen


@pytest.mark.parametrize(
    ("fault", "cause", "advice"),
    [
        ("mode", "too open", "chmod 600"),
        ("missing", "No private key", "ssh-add"),
        ("provider", "/no/such.so", "SSH_SK_PROVIDER"),
        ("passphrase", "incorrect passphrase", "passphrase"),
    ],
)
def test_a_failure_names_its_cause(new_ssh_key, monkeypatch, fault, cause, advice):
    key = new_ssh_key()
    if fault == "mode":
        key.chmod(0o644)
    elif fault == "missing":
        key.unlink()
    elif fault == "provider":
        monkeypatch.setenv("SSH_SK_PROVIDER", "/no/such.so")
    else:
        ssh_keygen("-p", "-P", "", "-N", "a passphrase", "-f", key)
        monkeypatch.setenv("SSH_ASKPASS", "echo")
        monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    with pytest.raises(RegistryError) as raised:
        SshKey(key).sign("namespace", b"message")
    error = raised.value
    assert (error.code, cause in error.message, advice in error.hint) == ("not_signed", True, True)


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        ("ecdsa-sk", "ssh_certificate"),
        ("ed25519-sk", "ssh_certificate"),
        ("ecdsa", "plain_ssh_key"),
    ],
)
def test_a_security_keys_certificate_is_not_called_a_plain_key(new_ssh_key, kind, code):
    key = new_ssh_key(kind)
    ssh_keygen("-s", new_ssh_key("ed25519"), "-I", "ada", f"{key}.pub")
    with pytest.raises(RegistryError) as raised:
        SshKey(Path(f"{key}-cert.pub"))
    assert raised.value.code == code
