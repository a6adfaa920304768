"""The little of OpenFlow 1.3 that measurements speak themselves."""

from __future__ import annotations

import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from lab import PATIENCE, Failure

OPENFLOW_13, HELLO, ERROR, ECHO_REQUEST, ECHO_REPLY = 4, 0, 1, 2, 3
PACKET_OUT, FLOW_MOD, BARRIER_REQUEST, BARRIER_REPLY = 13, 14, 20, 21
ADD, DELETE, DELETE_STRICT, ANY = 0, 3, 4, 0xFFFFFFFF
HEADER = struct.Struct("!BBH4x")


def message(kind: int, body: bytes = b"") -> bytes:
    return HEADER.pack(OPENFLOW_13, kind, HEADER.size + len(body)) + body


class Connection:
    def __init__(self, switch: socket.socket, replies: BinaryIO) -> None:
        self.send, self.replies = switch.sendall, replies

    def call(self, request: int, reply: int) -> None:
        """Fails if the switch has refused anything since the last call."""
        self.send(message(request))
        kind = None
        while kind != reply:
            _, kind, length = HEADER.unpack(self.replies.read(HEADER.size))
            body = self.replies.read(length - HEADER.size)
            if kind == ERROR:
                raise Failure(f"a request was refused with error {body[:4].hex()}")

    def barrier(self) -> None:
        self.call(BARRIER_REQUEST, BARRIER_REPLY)


@contextmanager
def connect(path: Path) -> Iterator[Connection]:
    try:
        with socket.socket(socket.AF_UNIX) as switch, switch.makefile("rb") as replies:
            switch.settimeout(4 * PATIENCE)
            switch.connect(str(path))
            connection = Connection(switch, replies)
            connection.call(HELLO, HELLO)
            yield connection
    except (OSError, struct.error) as error:
        raise Failure(f"the controller lost the switch: {error}") from None
