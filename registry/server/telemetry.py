"""JSON logging with secrets redacted, and Prometheus metrics."""

import json
import logging
import os
import re
from datetime import UTC, datetime
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.multiprocess import MultiProcessCollector

from registry.server.auth.tokens import SECRET_PREFIX

# Our own lines leave secrets out. This catches those that a library or a traceback quotes.
_SECRETS = re.compile(
    rf"{SECRET_PREFIX}\w+"
    r"|(?<=://)[^\s/]+(?=@)"
    r"|(?<=\?)[\w%.-]+=[^\s'\"]*"
    r"|(?<=password=)\S+"
)


#: If this variable names a folder when the workers start, they share their metrics there.
SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"

_METHODS = frozenset({"GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"})
_BUCKETS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60)


class JsonFormatter(logging.Formatter):
    """Formats a record as one line of JSON, including any `extra={"fields": {...}}`."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage().strip(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps({key: _without_secrets(value) for key, value in line.items()})


def log_as_json() -> None:
    """Log to standard error. Libraries log only warnings, or httpx would print the webhook URL."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING)
    logging.getLogger("registry").setLevel(logging.INFO)
    logging.captureWarnings(True)


class Metrics:
    """Counts of requests and verdicts. No label holds anything that a caller chose."""

    def __init__(self) -> None:
        self._registry = own = CollectorRegistry()
        requests = Counter(
            "registry_requests", "Requests answered.", ["method", "route", "status"], registry=own
        )
        seconds = Histogram(
            "registry_request_seconds", "Time to answer.", ["route"], buckets=_BUCKETS, registry=own
        )
        verdicts = Counter(
            "registry_verdicts", "Verdicts given over HTTP.", ["reason", "cached"], registry=own
        )
        # `labels` is slower than the increment itself, so its results are cached.
        self._requests, self._seconds = cache(requests.labels), cache(seconds.labels)
        self._verdicts = cache(verdicts.labels)

    def count_request(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests(method if method in _METHODS else "other", route, status).inc()
        self._seconds(route).observe(seconds)

    def count_verdict(self, reason: str, *, cached: bool) -> None:
        self._verdicts(reason, "true" if cached else "false").inc()

    def as_text(self) -> bytes:
        """Return the sums over all of this server's workers, past and present."""
        if SHARED_FOLDER not in os.environ:
            return generate_latest(self._registry)
        return generate_latest(MultiProcessCollector(None))  # type: ignore[no-untyped-call]


def _without_secrets(value: object) -> object:
    return _SECRETS.sub("***", value) if isinstance(value, str) else value
