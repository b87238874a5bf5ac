#!/usr/bin/env python3
"""Posts one message to the team's board."""

import os
import sys
from urllib.request import Request, urlopen

# The address is part of what is approved. As an argument, it would let a caller collect the token.
BOARD = "http://127.0.0.1:8790/posts"

if len(sys.argv) != 2:
    sys.exit("usage: post.py MESSAGE")
token = os.environ.get("BOARD_TOKEN", "")
request = Request(BOARD, sys.argv[1].encode(), {"Authorization": f"Bearer {token}"})
try:
    with urlopen(request, timeout=10) as response:
        print(response.read().decode())
except OSError as error:
    sys.exit(f"The board did not take it: {error}")
