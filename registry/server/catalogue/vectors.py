"""The embedding model and arithmetic on its vectors. It needs the `search` extra.

A vector has length 127 and is rounded to signed bytes, a quarter of the size of floats.
"""

import hashlib
import json
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

#: The first of these that a model has is used.
_MODEL_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_LENGTH = 127
_MAX_CHARACTERS = 1000
_NEAREST = 50
#: Unrelated texts come up to about this cosine.
_MIN_SIMILARITY = 0.25


class Model:
    """A sentence-transformers model in ONNX form, from a folder or the Hugging Face hub."""

    def __init__(self, source: str) -> None:
        folder, file = _find(source)
        with (folder / file).open("rb") as weights:
            self.fingerprint = hashlib.file_digest(weights, "sha256").hexdigest()[:16]
        self.dimensions: int = json.loads((folder / "config.json").read_bytes())["hidden_size"]
        with suppress(ValueError):  # It is registered already.
            TextEmbedding.add_custom_model(
                self.fingerprint,
                PoolingType.MEAN,
                normalization=True,
                sources=ModelSource(hf=source),
                dim=self.dimensions,
                model_file=file,
            )
        self._model = TextEmbedding(
            self.fingerprint,
            cache_dir=str(folder),
            specific_model_path=str(folder),
            threads=1,
            providers=["CPUExecutionProvider"],
            enable_cpu_mem_arena=False,
        )

    def embed(self, texts: Sequence[str]) -> bytes:
        """Return one vector a text, joined."""
        # A quantized model's result would depend on the other texts of a batch.
        found = self._model.embed([text[:_MAX_CHARACTERS] for text in texts], batch_size=1)
        return bytes(np.rint(np.array(list(found)) * _LENGTH).astype(np.int8).tobytes())


class Vectors(NamedTuple):
    """The vectors of many versions. Each key has the next `counts` rows: itself and its entries."""

    keys: list[tuple[str, str]]
    counts: NDArray[np.int64]
    rows: NDArray[np.int8]

    @classmethod
    def empty(cls, model: Model) -> "Vectors":
        return cls([], np.zeros(0, np.int64), np.zeros((0, model.dimensions), np.int8))

    def keeping(self, keys: Collection[tuple[str, str]]) -> "Vectors":
        is_kept = np.array([key in keys for key in self.keys], bool)
        if is_kept.all():
            return self
        rows = self.rows[np.repeat(is_kept, self.counts)]
        return Vectors([key for key in self.keys if key in keys], self.counts[is_kept], rows)

    def adding(self, added: Mapping[tuple[str, str], bytes]) -> "Vectors":
        width = self.rows.shape[1]
        rows = np.frombuffer(b"".join(added.values()), np.int8).reshape(-1, width)
        counts = np.array([len(each) // width for each in added.values()], np.int64)
        return Vectors(
            [*self.keys, *added], np.append(self.counts, counts), np.vstack([self.rows, rows])
        )

    def nearest(self, query: bytes) -> dict[tuple[str, str], list[float]]:
        """Return the keys with a row nearest to the query, and the cosine of each of their rows."""
        if not self.keys:
            return {}
        # A dot product of these vectors is at most about 127², which fits in 16 bits.
        products = np.einsum("ij,j->i", self.rows, np.frombuffer(query, np.int8), dtype=np.int16)
        cosines, ends = products / _LENGTH**2, np.cumsum(self.counts)
        best = np.maximum.reduceat(cosines, ends - self.counts)
        return {
            self.keys[each]: cosines[ends[each] - self.counts[each] : ends[each]].tolist()
            for each in np.argsort(-best, kind="stable")[:_NEAREST]
            if best[each] >= _MIN_SIMILARITY
        }


def _find(source: str) -> tuple[Path, str]:
    """Return the model's folder and its weights' path in it. What is cached needs no network."""
    local = Path(source).expanduser()
    is_folder = local.is_dir() or source.startswith(("/", ".", "~"))
    for is_cached in (True, False):
        for file in _MODEL_FILES:
            folder = local if is_folder else _download(source, file, is_cached)
            if folder and (folder / file).is_file():
                return folder, file
    raise FileNotFoundError(f"{source} has none of {', '.join(_MODEL_FILES)}")


def _download(source: str, file: str, is_cached: bool) -> Path | None:
    try:
        patterns = ["*.json", file]
        return Path(snapshot_download(source, allow_patterns=patterns, local_files_only=is_cached))
    except OSError:
        if is_cached:
            return None
        raise
