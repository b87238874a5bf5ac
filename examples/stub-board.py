#!/usr/bin/env python3
"""A stand-in for the board that `post-message` posts to. Usage: stub-board.py TOKEN_FILE"""

import hmac
import itertools
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

NUMBERS = itertools.count(1)


class Board(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        message = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        wanted = b"Bearer " + Path(sys.argv[1]).read_bytes().strip()
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), wanted):
            self.send_error(401)
            return
        print(f"board: {message.decode(errors='replace')!r}", flush=True)
        self.send_response(201)
        self.end_headers()
        self.wfile.write(b"posted as number %d" % next(NUMBERS))


if len(sys.argv) != 2:
    sys.exit(__doc__)
HTTPServer(("127.0.0.1", 8790), Board).serve_forever()
