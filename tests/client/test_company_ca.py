"""A company's CA that has no `keyUsage` is accepted, as curl accepts it."""

import ssl
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from registry.client.session import Session
from registry.client.settings import load_settings
from registry.lab.models.config import parse_model_map
from registry.lab.models.role_call import call
from registry.runner.remote.call import Runner
from registry.server.admin.webhook import deliver_next
from registry.server.context import Context
from tests.support.registries import HELLO
from tests.support.stub_servers import answering

ANSWER = {"rules": [], "choices": [{"message": {"content": "Hello"}}]}
PEM = serialization.Encoding.PEM


@pytest.fixture
def received():
    return []


@pytest.fixture
def url(tmp_path, monkeypatch, received):
    """A server under such a CA, for a Python that verifies strictly, as 3.13 and later do."""
    ca_key, key = (ec.generate_private_key(ec.SECP256R1()) for _ in "12")
    ca, host = map(x509.Name.from_rfc4514_string, ("CN=Company", "CN=localhost"))
    validity = datetime.now(UTC) - timedelta(days=1), datetime.now(UTC) + timedelta(days=1)

    def signed(subject, public_key, extension):
        builder = x509.CertificateBuilder(ca, subject, public_key, 1 + (subject == ca), *validity)
        builder = builder.add_extension(extension, True)
        return builder.sign(ca_key, hashes.SHA256()).public_bytes(PEM)

    authority, own = tmp_path / "ca.pem", tmp_path / "own.pem"
    authority.write_bytes(signed(ca, ca_key.public_key(), x509.BasicConstraints(True, None)))
    own.write_bytes(
        signed(host, key.public_key(), x509.SubjectAlternativeName([x509.DNSName("localhost")]))
        + key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    tls, default = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context
    tls.load_cert_chain(own)

    def strict(*args, **options):
        context = default(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", strict)
    monkeypatch.setenv("SSL_CERT_FILE", str(authority))
    with answering(lambda request: (received.append(request), (200, ANSWER))[1], tls) as url:
        yield url


def test_for_a_registry(url):
    with Session(load_settings(url=url)) as session:
        assert session.api.status() == ANSWER


def test_for_a_runner_service(url):
    assert Runner(url, "token").status() == ANSWER


def test_for_a_model_provider(url):
    table = {"provider": "openai", "model": "small", "base_url": url}
    role = parse_model_map({"roles": {"writer": table}}, "map", Path()).role("writer")
    assert call(role, "Hi", env={}, timeout=60).text == "Hello"


def test_for_a_webhook(url, received, sqlite_registry):
    hook = {"webhook_url": url, "webhook_secret": "shared"}
    with closing(Context(sqlite_registry.context.settings.model_copy(update=hook))) as context:
        deliver_next(context)
        sqlite_registry.publish("hello", HELLO)
        deliver_next(context)
    assert len(received) == 1
