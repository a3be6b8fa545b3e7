"""Ports for servers that have to be told their port before they start."""

from __future__ import annotations

import random
import socket
from collections import deque

# The kernel gives its ephemeral ports to anyone, also while a server is starting or restarting.
# These are below them, and below those that the ECS simulator publishes.
_PORTS = range(10_000, 20_000)
_MOST_CLAIMS = 128
_claims: deque[socket.socket] = deque()


def free_port() -> int:
    """Return an unused TCP port. No process gets it again while it is among this one's latest 128."""
    for port in random.SystemRandom().sample(_PORTS, len(_PORTS)):
        # The UDP port of the same number is a lock between processes that leaves the TCP port free.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            claim.close()
            continue
        _claims.append(claim)
        if len(_claims) > _MOST_CLAIMS:
            _claims.popleft().close()
        return port
    raise OSError(f"No loopback port from {_PORTS[0]} to {_PORTS[-1]} is free. Stop some servers.")
