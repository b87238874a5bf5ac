"""An agent's side of MCP: the SDK's client, talking to a real `registry mcp` process."""

import json
import os
import sys
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple


class Answer(NamedTuple):
    is_error: bool
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Agent(NamedTuple):
    """`agent("show", ref="x")` calls a tool, and waits. `portal` runs the client's coroutines."""

    portal: object
    client: object

    def __call__(self, tool, **arguments):
        result = self.begin(tool, **arguments).result()
        (content,) = result.content
        return Answer(result.is_error, content.text)

    def begin(self, tool, **arguments):
        return self.portal.start_task_soon(partial(self.client.call_tool, tool, arguments))


@contextmanager
def connected_agent(project, env, *flags, **options):
    from anyio.from_thread import start_blocking_portal
    from mcp import Client, StdioServerParameters, stdio_client

    server = StdioServerParameters(
        command=sys.executable,
        args=["-P", "-m", "registry", "mcp", *flags],
        env=os.environ | env,
        cwd=project,
    )
    client = Client(stdio_client(server, errlog=sys.__stderr__), **options)
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(client):
        yield Agent(portal, client)
