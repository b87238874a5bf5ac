"""Connections and transactions, alike on SQLite and PostgreSQL."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event, exc, make_url
from sqlalchemy.pool import ConnectionPoolEntry

from registry.errors import InputError, RegistryError, UnreachableError

_LARGE_BYTES = 2**20
_BINARY = 1
_HAS_LARGE_BUFFERS = "carried a large file"


LOCK_WAIT_SECONDS = 60

# Any number will do, as long as every release uses the same one.
_WRITERS_LOCK = 0x7265_6769_7374_7279

# These last for one transaction, since PgBouncer gives each a different session. A replica that
# freezes in mid-write must not hold the others up for ever. Every `synchronous_commit` but `off`
# is already durable.
_BEGIN_WRITE = (
    f"SELECT set_config('lock_timeout', '{LOCK_WAIT_SECONDS}s', true), "
    "set_config('idle_in_transaction_session_timeout', '5min', true), "
    "CASE WHEN current_setting('synchronous_commit') = 'off' "
    "THEN set_config('synchronous_commit', 'on', true) END"
)
_TAKE_WRITERS_LOCK = f"; SELECT pg_advisory_xact_lock({_WRITERS_LOCK})"
# Defaults, which the URL can override. A host that vanishes is noticed within half a minute.
_POSTGRESQL_OPTIONS = {
    "connect_timeout": 5,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
    # A standby that lags would allow what has been revoked.
    "target_session_attrs": "primary",
}

Result = TypeVar("Result")

logger = logging.getLogger(__name__)


class Database:
    """A connection pool. Readers get a snapshot, and writers a lock, so the log cannot fork."""

    def __init__(self, url: str) -> None:
        self.url = _parse_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = _sqlite_engine(self.url) if self.is_sqlite else _postgresql_engine(self.url)
        self._lock = threading.Lock()
        self._idle: deque[Any] = deque()
        self._impatient: sqlite3.Connection | None = None

    @property
    def redacted_url(self) -> str:
        """The URL without its password, which can also be in its query."""
        return self.url.set(query={}).render_as_string(hide_password=True)

    def close(self) -> None:
        self.engine.dispose()
        while self._idle:
            self._idle.pop().close()
        if self._impatient:
            self._impatient.close()
            self._impatient = None

    @contextmanager
    def read(self) -> Iterator[Connection]:
        with self._connect() as db:
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN")
            else:
                db.execution_options(isolation_level="REPEATABLE READ", postgresql_readonly=True)
            yield db

    @contextmanager
    def write(self, *, exclusive: bool = True) -> Iterator[Connection]:
        """Open a transaction that commits durably when the block ends, or rolls back on an error.

        `exclusive=False` skips the writers' lock on PostgreSQL. Use it only for a write that
        affects no verdict and reads nothing first.
        """
        lock = self._process_lock() if exclusive or self.is_sqlite else nullcontext()
        with lock, self._connect() as db:
            if self.is_sqlite:
                db.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                db.exec_driver_sql(_BEGIN_WRITE + (_TAKE_WRITERS_LOCK if exclusive else ""))
            yield db
            try:
                db.commit()
            except exc.DBAPIError as error:
                if not error.connection_invalidated:
                    raise
                logger.error("The database failed: %s", error.orig)
                raise RegistryError(
                    "The registry lost its database during a write, which may have taken effect.",
                    code="outcome_unknown",
                    hint="Look at whether it did before you repeat it.",
                ) from error

    def read_directly(self, sql: str, *values: str) -> list[Any]:
        """Run one query without SQLAlchemy's overhead. Each `?` in it stands for a value."""
        sql = sql if self.is_sqlite else sql.replace("?", "%s")
        # Fetching every row ends SQLite's read, so that the next one sees a new snapshot.
        return self._on_driver(lambda driver: list(driver.execute(sql, values).fetchall()))

    def read_at_once(self, sql: str, *values: str) -> list[Any] | None:
        """Run a tiny query on the event loop, or return None if that would mean waiting.

        Only SQLite can do this, and it is quicker than handing the query to a thread.
        """
        if self.is_sqlite:
            with suppress(sqlite3.Error):
                self._impatient = self._impatient or sqlite3.connect(
                    f"{Path(self.url.database or '').absolute().as_uri()}?mode=rw",
                    timeout=0,
                    check_same_thread=False,
                    uri=True,
                )
                return self._impatient.execute(sql, values).fetchall()
        return None

    def write_directly(self, work: Callable[[Any], Result]) -> Result:
        """Like `write(exclusive=False)`, on the driver's own connection. `work` may run twice."""
        begin = "BEGIN IMMEDIATE" if self.is_sqlite else f"BEGIN; {_BEGIN_WRITE}"

        def transaction(driver: Any) -> Result:
            driver.execute(begin)
            result = work(driver)
            driver.commit()
            return result

        with self._process_lock() if self.is_sqlite else nullcontext():
            return self._on_driver(transaction)

    def _on_driver(self, work: Callable[[Any], Result]) -> Result:
        failure: type[Exception] = self.engine.dialect.loaded_dbapi.Error
        # An idle connection may predate a database restart, so retry on a new one.
        with suppress(IndexError, failure):
            return self._use(self._idle.pop(), work)
        try:
            pooled = self.engine.raw_connection()
            driver: Any = pooled.driver_connection
            pooled.detach()
            if self.is_sqlite:
                driver.execute("PRAGMA temp_store = MEMORY")
                # Receipts rewrite the same pages, which a later checkpoint copies only once.
                driver.execute("PRAGMA wal_autocheckpoint = 4000")
            else:
                driver.autocommit = True
            return self._use(driver, work)
        except (failure, exc.DBAPIError, exc.TimeoutError) as error:
            raise unavailable(error) from error

    def _use(self, driver: Any, work: Callable[[Any], Result]) -> Result:
        pool = self.engine.pool
        try:
            result = work(driver)
        except BaseException:
            driver.close()
            raise
        # `close` replaces the pool, and would miss a connection that was busy.
        if self.engine.pool is pool:
            self._idle.append(driver)
        else:
            driver.close()
        return result

    @contextmanager
    def _process_lock(self) -> Iterator[None]:
        """Queue writers in this process.

        Waiting in the database instead can starve a writer on SQLite, and uses up the connection
        pool on PostgreSQL.
        """
        if not self._lock.acquire(timeout=LOCK_WAIT_SECONDS):
            raise unavailable(f"other writers held it for {LOCK_WAIT_SECONDS} seconds")
        try:
            yield
        finally:
            self._lock.release()

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        try:
            with self.engine.connect() as db:
                yield db
        except (exc.IntegrityError, exc.ProgrammingError, exc.DataError):
            raise
        except (exc.DBAPIError, exc.TimeoutError) as error:
            raise unavailable(getattr(error, "orig", error)) from error


def unavailable(cause: object) -> UnreachableError:
    """Log the cause, and return the error that callers may see."""
    logger.error("The database failed: %s", cause)
    return UnreachableError(
        "The registry's database is unavailable or out of space.",
        code="database_unavailable",
        hint="Try again shortly. The server's log has the cause.",
    )


def _limit_libpq_buffers(engine: Engine) -> None:
    """Fetch blobs in binary, not hex, and replace a connection that has carried a large one.

    libpq grows a connection's buffers to fit the largest row, and never shrinks them.
    """
    event.listen(engine, "before_cursor_execute", _before_execute)
    event.listen(engine, "after_cursor_execute", _after_execute)
    event.listen(engine, "checkin", _on_checkin)


def _before_execute(
    db: Connection, cursor: Any, statement: str, parameters: Any, *_: object
) -> None:
    if _reads_files(statement):
        cursor.format = _BINARY
    elif statement.startswith("INSERT INTO blobs"):
        rows = [parameters] if isinstance(parameters, dict) else parameters
        # SQLAlchemy hands over bytes inside psycopg's `Binary`.
        if any(_is_large(getattr(value, "obj", value)) for row in rows for value in row.values()):
            db.info[_HAS_LARGE_BUFFERS] = True


def _after_execute(db: Connection, cursor: Any, statement: str, *_: object) -> None:
    if _reads_files(statement) and (result := cursor.pgresult):
        cells = ((row, column) for row in range(result.ntuples) for column in range(result.nfields))
        if any(_is_large(result.get_value(*cell)) for cell in cells):
            db.info[_HAS_LARGE_BUFFERS] = True


def _on_checkin(connection: object, entry: ConnectionPoolEntry) -> None:
    if connection is not None and entry.info.pop(_HAS_LARGE_BUFFERS, False):
        entry.invalidate()


def _reads_files(statement: str) -> bool:
    return statement.startswith("SELECT") and "blobs.data" in statement


def _is_large(value: object) -> bool:
    return isinstance(value, bytes | memoryview) and len(value) > _LARGE_BYTES


def _parse_url(text: str) -> URL:
    try:
        url = make_url(text)
    except (exc.ArgumentError, ValueError):
        raise _bad_url() from None
    # After a bare @ in a password, the rest of it would pass for the host and show in errors.
    if "@" in (url.host or ""):
        raise _bad_url()
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise _bad_url()
    return url.set(drivername="sqlite")


def _bad_url() -> InputError:
    return InputError(
        "The database URL is not one that the registry can use.",
        code="bad_setting",
        hint="Give sqlite:///PATH or postgresql://USER:PASSWORD@HOST/DATABASE. In a password, "
        "write @ as %40 and % as %25.",
    )


def _sqlite_engine(url: URL) -> Engine:
    path = Path(url.database or "")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not path.exists():
            path.touch(mode=0o600)
    except OSError as error:
        raise InputError(f"Cannot create {path}: {error.strerror}.", code="bad_setting") from None
    arguments = {"timeout": LOCK_WAIT_SECONDS, "isolation_level": None}
    engine = create_engine(url, connect_args=arguments, max_overflow=-1, hide_parameters=True)
    event.listen(engine, "connect", _prepare_sqlite)
    return engine


def _prepare_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA synchronous = FULL")
    # On macOS a plain fsync leaves the data in the drive's cache. Other systems ignore this.
    connection.execute("PRAGMA fullfsync = ON")
    connection.execute("PRAGMA foreign_keys = ON")
    # Switching to WAL does not wait for other connections, as other statements do.
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.02)
        else:
            return


def _postgresql_engine(url: URL) -> Engine:
    options = {key: value for key, value in _POSTGRESQL_OPTIONS.items() if key not in url.query}
    try:
        engine = create_engine(
            url,
            # A prepared statement belongs to one session, which PgBouncer does not keep.
            connect_args=options | {"client_encoding": "utf8", "prepare_threshold": None},
            pool_pre_ping=True,
            hide_parameters=True,
        )
    except ImportError:
        raise InputError(
            "PostgreSQL needs the `postgres` extra.",
            code="missing_extra",
            hint="In the project's folder, run: pip install '.[postgres]'",
        ) from None
    _limit_libpq_buffers(engine)
    return engine
