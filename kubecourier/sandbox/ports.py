"""Loopback ports that stay ours while their server restarts, whoever else is looking for one."""

import random
import socket

from kubecourier.sandbox.errors import SandboxError

HOST = "127.0.0.1"
# Below the ephemeral range of Linux and macOS, so no outgoing connection takes one by chance.
PORTS = range(15000, 30000)

_random = random.SystemRandom()  # leaves the seeded, global generator alone
_reservations: dict[int, socket.socket] = {}


def reserve_port() -> int:
    """A free TCP port that no other sandbox takes until it is released or this process ends."""
    for port in _random.sample(PORTS, 200):
        # The UDP port of the same number is the lock: it needs no file, and binds all users.
        lock = socket.socket(type=socket.SOCK_DGRAM)
        try:
            lock.bind((HOST, port))
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            lock.close()
        else:
            _reservations[port] = lock
            return port
    raise SandboxError(
        f"Found no free port on {HOST} from {PORTS.start} to {PORTS.stop}. "
        "Check that the loopback interface is up."
    )


def release_port(port: int) -> None:
    _reservations.pop(port).close()
