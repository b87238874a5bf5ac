"""HTTPS in front of a registry, by the nginx set-up of the docs."""

import re
import subprocess
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.support.commands import ROOT
from tests.support.programs import require

# Only a test's own proxy knows where this is.
HOST = "registry.test"


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string(f"CN={HOST}")
    hosts = x509.SubjectAlternativeName([x509.DNSName(HOST), x509.DNSName("localhost")])
    day, pem = timedelta(days=1), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    path = tmp_path_factory.mktemp("tls") / "registry.crt"
    path.write_bytes(
        builder.add_extension(hosts, False).sign(key, hashes.SHA256()).public_bytes(pem)
    )
    path.with_suffix(".key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


@contextmanager
def behind_nginx(registry, certificate, port):
    folder = certificate.parent
    block = re.search(
        r"(?s)```nginx\n(.*?)```", (ROOT / "docs/reference/operating.md").read_text()
    )[1]
    block = block.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/tls", str(folder))
    block = block.replace(":8700", f":{registry.url.rpartition(':')[2]}")
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{block} }}"
    )
    command = [require("nginx"), "-e", folder / "errors", "-c", folder / "nginx.conf"]
    with subprocess.Popen(command) as nginx:
        try:
            while not (folder / "pid").exists():
                assert nginx.poll() is None, (folder / "errors").read_text()
                time.sleep(0.01)
            yield port
        finally:
            nginx.terminate()
