"""The set-up link is checked when the genesis is stored, not only when its page is shown."""

import time

import pytest

from registry.core.signatures import LOG_NAMESPACE
from registry.core.statements import NONCE_BYTES, Genesis, LogEntry, Signer, Statement
from registry.errors import ForbiddenError
from registry.server.auth.tokens import OPERATOR
from registry.server.log import append
from registry.testing.registry import LocalRegistry


def test_a_genesis_needs_an_open_link():
    with LocalRegistry(person=None) as registry:
        key = registry.key.key
        body = Genesis(bytes(NONCE_BYTES), key)
        data = Statement(None, 1, None, Signer("Ada", key.id), int(time.time()), body).encode()
        entry = LogEntry(data, registry.key.sign(LOG_NAMESPACE, data))
        code = append.create_setup_link(registry.context, OPERATOR).partition("code=")[2]

        for wrong in ("", code[:-1]):
            with pytest.raises(ForbiddenError) as refusal:
                append.begin_with_link(registry.context, wrong, entry)
            assert refusal.value.code == "bad_link"
        assert append.begin_with_link(registry.context, code, entry) == (1, entry.hash)
