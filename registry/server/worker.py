"""Per-worker state that belongs to the event loop. State shared by threads is in `Context`."""

from registry.server.auth.tokens import Authenticator
from registry.server.catalogue.uploads import Uploads
from registry.server.context import Context
from registry.server.db.cache import RevisionReader
from registry.server.http.rate_limit import RateLimiter
from registry.server.telemetry import Metrics
from registry.server.verdicts.services import VerdictCache


class Worker:
    def __init__(self, context: Context) -> None:
        self.context = context
        self.revisions = RevisionReader(context.database)
        self.authenticator = Authenticator(context, self.revisions)
        self.verdicts = VerdictCache(context)
        self.uploads = Uploads()
        self.anonymous_posts = RateLimiter("attempts without a token or session")
        self.metrics = Metrics()

    def close(self) -> None:
        for part in (self.verdicts, self.authenticator, self.revisions, self.context):
            part.close()
