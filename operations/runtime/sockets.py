"""Opens the port that a service listens on."""

import os
import socket

from forebay.errors import ConfigError
from forebay.settings import Address


def listen(address: Address, key: str) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        port = socket.create_server(address, family=family, backlog=4096)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise ConfigError(
            f"{key}: cannot listen on {address}: {reason}. "
            "Stop what is using that address, or choose another."
        ) from None
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return port
