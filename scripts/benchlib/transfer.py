"""A steady TCP stream, whose receiver checks every byte and times its longest wait.

transfer.py send PORT
transfer.py receive IP PORT    until a file named `stop` exists; prints the wait in seconds
"""

from __future__ import annotations

import itertools
import random
import socket
import sys
import time
from pathlib import Path

BLOCK = 16 << 10
PAUSE = 0.002
PATIENCE = 30


def _block(number: int) -> bytes:
    return random.Random(number).randbytes(BLOCK)


def send(port: int) -> None:
    stream, _ = socket.create_server(("", port)).accept()
    for number in itertools.count():
        stream.sendall(_block(number))
        time.sleep(PAUSE)


def receive(ip: str, port: int) -> float:
    stream = socket.create_connection((ip, port), PATIENCE).makefile("rb")
    number, longest, last = 0, 0.0, time.monotonic()
    Path("started").touch()
    while not Path("stop").exists():
        if stream.read(BLOCK) != _block(number):
            sys.exit(f"block {number} is damaged or missing")
        now = time.monotonic()
        number, longest, last = number + 1, max(longest, now - last), now
    return longest


if __name__ == "__main__":
    if sys.argv[1] == "send":
        send(int(sys.argv[2]))
    else:
        print(receive(sys.argv[2], int(sys.argv[3])))
