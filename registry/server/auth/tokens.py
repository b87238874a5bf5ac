"""Callers, scopes and bearer tokens. No scope approves anything: only a signature does."""

import asyncio
import re
import secrets
import time
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from typing import NamedTuple

from starlette.types import Scope

from registry.core.bundle import digest_of
from registry.core.canonical_json import read_person, typed
from registry.core.names import parse_prefix, under_prefix
from registry.core.statements import Signer
from registry.core.times import HOUR, MINUTE, parse_expiry
from registry.errors import (
    ForbiddenError,
    InputError,
    NotFoundError,
    RateLimitError,
    UnauthorizedError,
    UnreachableError,
)
from registry.server.auth import store
from registry.server.auth.store import Token
from registry.server.context import Context, Transaction
from registry.server.db.executor import TimedExecutor
from registry.server.db.revision_cache import RevisionCache, RevisionReader, Validity
from registry.server.http.rate_limit import RateLimiter, address_of

SCOPES = ("read", "publish", "report", "revoke", "admin")


SECRET_PREFIX = "sreg_"

#: Last use is recorded this coarsely, so that checks do not write.
LAST_USE_PRECISION = 10 * MINUTE

_TOKEN_NAME = re.compile(r"[^\W_][\w .@/-]{0,49}(?<! )")
_MAX_DERIVED_NAME = 150
#: For one token and all that come from it. Even a `read` token can derive, and each is a row.
_MAX_DERIVED_HOURLY = 500

_MAX_TOKENS = 5000
_LOOK_UP_SECONDS = 10
# Recording a use waits for SQLite's other writers, and a request does not wait long for that.
_RECORDING_SECONDS = 1


class Caller(NamedTuple):
    """A token, a signed-in person or the operator. `name` is how records show them.

    `prefix` limits the names that they may change. Reading is not limited: every runner needs the
    whole log, and that names everything. `key` is the id of the key that a person has proved.
    """

    id: str
    name: str
    scopes: frozenset[str]
    prefix: str = ""
    key: str | None = None

    def require(self, scope: str, *names: str) -> None:
        """Refuse unless the caller has this scope over all these names."""
        if self.scopes.isdisjoint({scope, "admin"}):
            raise ForbiddenError(
                f"{self.name} does not have the `{scope}` scope.",
                code="missing_scope",
                hint=f"Use a token made with: registry token create NAME --scope {scope}",
            )
        for name in names:
            if not under_prefix(name, self.prefix):
                raise ForbiddenError(
                    f"{self.name} is limited to names under {self.prefix}/, and {name} is not one.",
                    code="outside_prefix",
                )


#: Someone with direct access to the database.
OPERATOR = Caller("operator", "operator", frozenset({"admin"}))


def hash_secret(secret: str) -> str:
    """Hash a secret for storage. Secrets are 256 random bits, so a fast hash is enough."""
    return digest_of(secret.encode(errors="replace"))


def create_token(
    context: Context,
    caller: Caller,
    name: str,
    scopes: Collection[str],
    *,
    prefix: str = "",
    owner: str | None = None,
    expires: str | None = None,
) -> tuple[Token, str]:
    """Return a new token, and its secret, which cannot be shown again."""
    caller.require("admin")
    token = _draft(name, scopes, parse_prefix(prefix), owner, expires)
    with context.write() as tx:
        token = _with_maker(tx, caller, token)
        return token, _issue(tx, caller, token)


def derive_token(
    context: Context,
    caller: Caller,
    name: str,
    scopes: Collection[str],
    *,
    prefix: str = "",
    expires: str | None = None,
) -> tuple[Token, str]:
    """Return a token that can do no more than the caller's and ends with it, and its secret.

    Its name begins with its parent's, so it cannot pose as another caller of a runner service.
    """
    token = _draft(name, scopes, parse_prefix(prefix) or caller.prefix, None, expires)
    if "admin" in scopes:
        raise InputError("A derived token cannot have `admin`, which makes tokens that outlive it.")
    for scope in set(scopes) - {"read"}:
        caller.require(scope)
    if not under_prefix(token.prefix, caller.prefix):
        message = f"{caller.name} is limited to names under {caller.prefix}/, and so is this."
        raise ForbiddenError(message, code="outside_prefix")
    with context.write() as tx:
        known = {each.id: each for each in store.all_tokens(tx.db)}
        parent = root = known[caller.id]
        while root.derived_from:
            root = known[root.derived_from]
        family = _with_derived(known.values(), root.id)
        if sum(each.created_at > tx.now - HOUR for each in family) > _MAX_DERIVED_HOURLY:
            raise RateLimitError(f"{root.name} has derived {_MAX_DERIVED_HOURLY} tokens this hour.")
        ends = min(filter(None, (token.expires_at, parent.expires_at)), default=None)
        token = token._replace(name=f"{parent.name}:{name}", owner=parent.owner, expires_at=ends)
        if len(token.name) > _MAX_DERIVED_NAME:
            raise InputError(f"With its parent's, the name passes {_MAX_DERIVED_NAME} characters.")
        token = _with_maker(tx, caller, token)
        return token, _issue(tx, caller, token)


def create_first_token(context: Context) -> str | None:
    """Return the secret of a new admin token, if the database has never had a token."""
    with context.write() as tx:
        if store.all_tokens(tx.db):
            return None
        return _issue(tx, OPERATOR, _draft("admin", ["admin"], "", None, None))


def list_tokens(context: Context, caller: Caller) -> list[Token]:
    caller.require("admin")
    with context.read() as tx:
        return store.all_tokens(tx.db)


def revoke_token(context: Context, caller: Caller, id_or_name: str) -> Token:
    """Revoke the token with this id, or the one live token with this name, and all derived from it.

    Without `admin`, it must be a derived token: the caller's own, or one that comes from that.
    """
    with context.write() as tx:
        tokens = store.all_tokens(tx.db)
        if "admin" not in caller.scopes:
            tokens = [each for each in _with_derived(tokens, caller.id) if each.derived_from]
        known = [each for each in tokens if id_or_name in (each.id, each.name)]
        live = [token for token in known if token.revoked_at is None]
        if not known:
            caller.require("admin")
            raise NotFoundError(f"No token has the id or name {id_or_name!r}.")
        if len(live) > 1:
            ids = ", ".join(token.id for token in live)
            raise InputError(
                f"Several tokens have that name. Give one of: {ids}.", code="ambiguous"
            )
        if not live:
            return known[-1]
        for token in _with_derived(tokens, live[0].id):
            if token.revoked_at is None:
                revoke(tx, caller.name, token)
        return live[0]._replace(revoked_at=int(tx.now))


def revoke(tx: Transaction, actor: str, token: Token) -> None:
    store.mark_revoked(tx.db, token.id, tx.now)
    tx.record_event(actor, "token.revoke", f"{token.name} ({token.id})")


def look_up(context: Context, secret: str) -> tuple[Token | None, Validity]:
    """Return the token with this secret, active or not, and how long it may be cached."""
    with context.read() as tx:
        return store.find_token(tx.db, hash_secret(secret)), tx.validity()


def record_use(context: Context, token: Token, now: float) -> None:
    # A full disk must not stop reads.
    with suppress(UnreachableError), context.database.write(exclusive=False) as db:
        store.mark_used(db, token.id, now)


def unauthorized(message: str) -> UnauthorizedError:
    hint = "Set REGISTRY_TOKEN, or run `registry login`. An admin can run `registry token create`."
    return UnauthorizedError(message, hint=hint)


def caller_of(token: Token) -> Caller:
    return Caller(token.id, f"token {token.name}", frozenset(token.scopes), token.prefix)


class Authenticator:
    """Authenticates bearer tokens on the event loop, from a cache while the revision is unchanged.

    An address that sends many unknown tokens gets 429 for those, and may have only one database
    look-up in progress.
    """

    def __init__(self, context: Context, revisions: RevisionReader) -> None:
        self._context, self._revisions = context, revisions
        self._cache: RevisionCache[Token] = RevisionCache(revisions.history, _MAX_TOKENS)
        self._executor = TimedExecutor(4, _LOOK_UP_SECONDS)
        self._guesses = RateLimiter("unknown tokens")
        self._guess_lock = asyncio.Lock()
        self._recorder = ThreadPoolExecutor(1)
        self._recorded_at: dict[str, float] = {}

    def close(self) -> None:
        self._executor.close()
        self._recorder.shutdown(wait=False, cancel_futures=True)

    def cached_token(self, scope: Scope, revision: str | None) -> Token | None:
        """Return the request's token if it is cached and active, with no use to record."""
        token, now = self._cached(_key(_secret_in(scope)), revision), time.time()
        is_usable = token and token.state(now) == "active" and not self._is_due(token, now)
        return token if is_usable else None

    async def caller(self, scope: Scope) -> Caller:
        """Return the request's caller, or raise UnauthorizedError. A request is looked up once."""
        state = scope.setdefault("state", {})
        if "unauthorized" in state:
            raise unauthorized(state["unauthorized"])
        if "caller" not in state:
            try:
                state["caller"] = caller_of(await self._authenticate(scope))
            except UnauthorizedError as error:
                state["unauthorized"] = error.message
                raise
        caller: Caller = state["caller"]
        return caller

    async def _authenticate(self, scope: Scope) -> Token:
        secret = _secret_in(scope)
        if not secret:
            raise unauthorized("This needs a token: `Authorization: Bearer TOKEN`.")
        key = _key(secret)
        token = self._cached(key, await self._revisions.read()) if key in self._cache else None
        token = token or await self._look_up(secret, address_of(scope))
        now = time.time()
        if (state := token.state(now)) != "active":
            raise unauthorized(f"The token is {state}.")
        if self._is_due(token, now):
            await self._record_use(token, now)
        return token

    def _cached(self, key: bytes, revision: str | None) -> Token | None:
        return self._cache.get(key, revision, self._context.bundles.generation)

    async def _look_up(self, secret: str, address: str) -> Token:
        is_guess = self._guesses.is_exhausted(address) and _key(secret) not in self._cache
        async with self._guess_lock if is_guess else nullcontext():
            token, validity = await self._executor.run(look_up, self._context, secret)
        if token is None:
            self._guesses.spend(address)
            raise unauthorized("This registry does not know the token.")
        self._cache.put(_key(secret), token, validity)
        return token

    def _is_due(self, token: Token, now: float) -> bool:
        last = self._recorded_at.get(token.id) or token.last_used_at or 0
        # A time in the future was recorded while the clock was wrong.
        return abs(now - last) > LAST_USE_PRECISION

    async def _record_use(self, token: Token, now: float) -> None:
        if len(self._recorded_at) >= _MAX_TOKENS:
            self._recorded_at.clear()
        self._recorded_at[token.id] = now
        recording = self._recorder.submit(record_use, self._context, token, now)
        await asyncio.wait([asyncio.wrap_future(recording)], timeout=_RECORDING_SECONDS)


def _draft(
    name: str, scopes: Collection[str], prefix: str, owner: str | None, expires: str | None
) -> Token:
    if not _TOKEN_NAME.fullmatch(name):
        raise InputError("A token's name is 1 to 50 letters, digits, spaces or . _ - @ /")
    if not scopes or not set(scopes) <= set(SCOPES):
        raise InputError(f"A token needs one or more of the scopes {', '.join(SCOPES)}.")
    if prefix and "admin" in scopes:
        raise InputError("An admin token can make other tokens, so a prefix would not limit it.")
    with typed():
        owner = None if owner is None else read_person(owner)
    now = time.time()
    return Token(
        id=secrets.token_hex(6),
        name=name,
        scopes=tuple(scope for scope in SCOPES if scope in scopes),
        prefix=prefix,
        owner=owner,
        created_at=int(now),
        expires_at=None if expires is None else parse_expiry(expires, now),
    )


def _with_derived(tokens: Collection[Token], token_id: str) -> list[Token]:
    """Return a token and those derived from it, at any depth."""
    ids = {token_id}
    while derived := {token.id for token in tokens if token.derived_from in ids} - ids:
        ids |= derived
    return [token for token in tokens if token.id in ids]


def _with_maker(tx: Transaction, caller: Caller, token: Token) -> Token:
    """Record who makes a token. They may have been removed since their request was admitted."""
    if caller.key is not None:
        tx.require_log().trust.key_of(Signer(caller.name, caller.key))
        return token._replace(made_by=caller.name, made_with=caller.key)
    parent = next((each for each in store.all_tokens(tx.db) if each.id == caller.id), None)
    if parent is None:
        return token
    if parent.revoked_at is not None:
        raise unauthorized("The token is revoked.")
    return token._replace(made_by=parent.owner or parent.made_by, made_with=parent.id)


def _issue(tx: Transaction, caller: Caller, token: Token) -> str:
    secret = SECRET_PREFIX + secrets.token_hex(32)
    store.add_token(tx.db, token, hash_secret(secret))
    subject = f"{token.name} ({token.id}): {', '.join(token.scopes)}"
    tx.record_event(caller.name, "token.create", subject)
    return secret


def _secret_in(scope: Scope) -> str:
    for name, value in scope["headers"]:
        if name == b"authorization":
            scheme, _, secret = value.decode("latin-1").partition(" ")
            return secret.strip() if scheme.lower() == "bearer" else ""
    return ""


def _key(secret: str) -> bytes:
    return hash_secret(secret).encode()
