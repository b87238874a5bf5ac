"""The public index of skills: approved content under the prefixes that the operator names."""

import gzip
import io
import re
import tarfile
from collections import Counter
from typing import Literal, NamedTuple

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from registry.bundles.metadata import read_metadata
from registry.errors import NotFoundError
from registry.server.catalogue import store
from registry.server.catalogue.search import RUNNABLE
from registry.server.context import Context, Transaction
from registry.server.http import routing
from registry.server.http.routing import TheContext
from registry.server.verdicts import services as verdicts_services
from registry.trust.bundle import Bundle, digest_of
from registry.trust.names import Reference, parse_name, under_prefix

# MERGED A bundle as the archive that skills clients download.


def skill_archive(bundle: Bundle) -> bytes | None:
    """Return a tar.gz that depends on the bundle alone, or None if USTAR cannot hold a path."""
    buffer = io.BytesIO()
    # Compressors differ between builds, and every replica must serve the bytes that the index
    # names. So the gzip layer only stores.
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=0, mtime=0) as stream,
        tarfile.open(
            fileobj=stream, mode="w", format=tarfile.USTAR_FORMAT, encoding="utf-8"
        ) as tar,
    ):
        for file in bundle:
            member = tarfile.TarInfo(file.path)
            member.size, member.mode = len(file.data), 0o755 if file.executable else 0o644
            try:
                tar.addfile(member, io.BytesIO(file.data))
            except ValueError:
                return None
    return buffer.getvalue()


_MOST_REMEMBERED = 20_000


class SkillArchive(NamedTuple):
    description: str
    archive_digest: str


class Skill(NamedTuple):
    """`label` is its name in the index, and `digest` the bundle's."""

    label: str
    name: str
    digest: str
    packed: SkillArchive


# What a digest packs to never changes. Whether it may be served is asked anew each time.
_packed: dict[str, SkillArchive | None] = {}


def list_skills(context: Context) -> list[Skill]:
    """Return the current content of each public name that is a skill and may run."""
    prefixes = context.settings.public_prefixes
    if not prefixes:
        raise _not_public()
    with context.read() as tx:
        public = [name for name in store.newest_digests(tx.db) if _is_public(context, name)]
        # Revoked names still count, so that a revocation never hands a label to other content.
        once_approved = [name for name in public if tx.log and tx.log.record(name).current]
        return [
            Skill(label, name, digest, packed)
            for name, label in _labels(once_approved).items()
            if (digest := _servable(tx, name)) and (packed := _pack(tx, digest))
        ]


def read_archive(context: Context, name: str, digest: str) -> bytes:
    """Return the archive of a skill that the index lists now."""
    if not _is_public(context, name):
        raise _not_public()
    with context.read() as tx:
        is_listed = _servable(tx, name) == digest and _pack(tx, digest)
        archive = skill_archive(store.read_bundle(tx.db, digest)) if is_listed else None
    if archive is None:
        raise _not_public()
    return archive


def _is_public(context: Context, name: str) -> bool:
    return any(under_prefix(name, prefix) for prefix in context.settings.public_prefixes)


def _servable(tx: Transaction, name: str) -> str | None:
    verdict = verdicts_services.decide_from_database(tx, Reference(name, approved=True))
    return verdict.digest if verdict.reason in RUNNABLE else None


def _pack(tx: Transaction, digest: str) -> SkillArchive | None:
    try:
        return _packed[digest]
    except KeyError:
        if len(_packed) >= _MOST_REMEMBERED:
            _packed.clear()
        return _packed.setdefault(digest, _as_skill(store.read_bundle(tx.db, digest)))


def _as_skill(bundle: Bundle) -> SkillArchive | None:
    description = read_metadata(bundle).description if bundle.get("SKILL.md") else ""
    archive = skill_archive(bundle) if description else None
    return SkillArchive(description, digest_of(archive)) if archive else None


def _labels(public: list[str]) -> dict[str, str]:
    """A label is a name's last part. Where several share that, each also gets its name's hash."""
    plain = {name: re.sub("[^a-z0-9]+", "-", name.rpartition("/")[2]).strip("-") for name in public}
    claims = Counter(plain.values())
    return {
        name: label
        if claims[label] == 1 and len(label) <= 64
        else f"{label[:55].rstrip('-')}-{digest_of(name.encode())[-8:]}"
        for name, label in plain.items()
    }


def _not_public() -> NotFoundError:
    """One answer for private, unknown and refused, so that it gives no name away."""
    return NotFoundError("There is no such public skill or index here.")


# MERGED The well-known index of agent skills. Its clients send no token.

_SCHEMA = "https://schemas.agentskills.io/discovery/0.2.0/schema.json"

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

router = APIRouter(prefix="/.well-known/agent-skills", tags=["skills"], responses=routing.RESPONSES)


class SkillOut(BaseModel):
    """`digest` is the hash of the archive at `url`, not the bundle's digest."""

    name: str
    type: Literal["archive"] = "archive"
    description: str
    url: str
    digest: str


class IndexOut(BaseModel):
    format: str = Field(default=_SCHEMA, serialization_alias="$schema")
    skills: list[SkillOut]


@router.get("/index.json")
def read_skills_index(context: TheContext, response: Response) -> IndexOut:
    """List the approved skills under the public prefixes. With none set, this is a 404."""
    response.headers.update(_HEADERS)
    skills = [
        SkillOut(
            name=label,
            description=packed.description,
            url=f"{router.prefix}/{name}/{digest.removeprefix('sha256:')}.tar.gz",
            digest=packed.archive_digest,
        )
        for label, name, digest, packed in list_skills(context)
    ]
    return IndexOut(skills=skills)


@router.get(
    "/{name:path}/{hex_digest}.tar.gz",
    response_class=Response,
    responses={200: {"content": {"application/gzip": {}}}},
)
def read_skill_archive(context: TheContext, name: str, hex_digest: str) -> Response:
    """Give a listed skill's files."""
    archive = read_archive(context, parse_name(name), f"sha256:{hex_digest}")
    return Response(archive, headers=_HEADERS, media_type="application/gzip")
