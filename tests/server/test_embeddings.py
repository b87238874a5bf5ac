"""Matching by meaning, through the real runtime, with a tiny model that knows a few synonyms."""

import json
import sys

import pytest
from sqlalchemy import func, select

from registry.server.catalogue.embeddings import search_embeddings
from registry.testing.registry import LocalRegistry
from tests.support.registries import http_client
from tests.support.steps import wait_until

SYNONYMS = [("picture", "image"), ("shrink", "resize"), ("invoice", "bill")]
PHOTOS = {
    "README.md": "Handles an image",
    "a.py": '"""Resize it."""\nprint()\n',
    "b.py": '"""Rotate it."""\nprint()\n',
}
GRAPH = """
    <ir_version: 8, opset_import: ["" : 17]>
    model (int64[B, N] input_ids, int64[B, N] attention_mask) => (float[B, N, 4] hidden) {
        hidden = Gather(table, input_ids)
    }
"""


@pytest.fixture
def model(tmp_path, monkeypatch):
    onnx = pytest.importorskip("onnx", reason="ONNX has no build for this Python")
    import numpy as np
    from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

    words = ["[PAD]", "[UNK]", *(word for pair in SYNONYMS for word in pair)]
    table = np.vstack([np.full((2, 4), [0, 0, 0, 0.01]), np.repeat(np.eye(3, 4), 2, axis=0)])
    graph = onnx.parser.parse_model(GRAPH)
    graph.graph.initializer.append(onnx.numpy_helper.from_array(table.astype("f4"), "table"))
    (folder := tmp_path / "model").mkdir()
    onnx.save(graph, folder / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({word: n for n, word in enumerate(words)}, "[UNK]"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, value in {
        "config": {"hidden_size": 4},
        "tokenizer_config": {"model_max_length": 64, "pad_token": "[PAD]"},
        "special_tokens_map": {},
    }.items():
        (folder / f"{name}.json").write_text(json.dumps(value))
    monkeypatch.setenv("REGISTRY_SEARCH_MODEL", str(folder))


def searched(http, q):
    return http.get("/v1/scripts", params={"q": q}).json()


def test_other_words_find_the_bundle_and_its_script_until_it_is_purged(model, database_url):
    with LocalRegistry(database_url) as registry, http_client(registry) as http:
        digest = registry.publish("photos", PHOTOS)
        registry.publish("money", {"README.md": "Sends a bill"})
        wait_until(
            lambda: searched(http, "picture")["items"] and searched(http, "invoice")["items"]
        )
        answer = searched(http, "shrink picture")
        assert (answer["matching"], answer["notice"]) == ("words and meaning", None)
        assert [(hit["name"], hit["entry"]) for hit in answer["items"]] == [("photos", "a.py")]

        with registry.session() as session:
            session.api.purge([digest], "leaked")
        assert searched(http, "picture")["items"] == []
        with registry.context.read() as tx:
            assert tx.db.scalar(select(func.count()).select_from(search_embeddings)) == 1


@pytest.mark.parametrize("cause", ["did not load", "`search` extra"])
def test_without_its_model_search_matches_words_and_says_so(cause, tmp_path, monkeypatch, cli):
    monkeypatch.setenv("REGISTRY_SEARCH_MODEL", str(tmp_path / "absent"))
    if "extra" in cause:
        monkeypatch.setitem(sys.modules, "registry.server.catalogue.vectors", None)
    else:
        pytest.importorskip("fastembed", reason="ONNX has no build for this Python")
    with LocalRegistry() as registry, http_client(registry) as http:
        registry.publish("photos", PHOTOS)
        wait_until(lambda: cause in searched(http, "image")["notice"])
        assert searched(http, "image")["matching"] == "words"
        done = cli("search", "image", env=registry.env)
    assert (done.code, done.out.split()[0], cause in done.err) == (0, "photos", True)
