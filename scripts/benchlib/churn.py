"""A controller that keeps changing table 0, which every packet passes through."""

from __future__ import annotations

import socket
import struct
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path

from lab import PATIENCE, Failure

RATE = 100
LIFETIME = 10  # A flow is deleted after this many more have been added.
UNUSED_ADDRESSES = IPv4Address("198.18.0.0")
OPENFLOW_13, HELLO, ERROR, FLOW_MOD, BARRIER_REQUEST, BARRIER_REPLY = 4, 0, 1, 14, 20, 21
ADD, DELETE_STRICT, ANY = 0, 4, 0xFFFFFFFF
OXM_ETH_TYPE, OXM_IPV4_SRC = 0x80000A02, 0x80001604
HEADER = struct.Struct("!BBH4x")


def _message(kind: int, body: bytes = b"") -> bytes:
    return HEADER.pack(OPENFLOW_13, kind, HEADER.size + len(body)) + body


def _flow_mod(number: int) -> bytes:
    """Adds and deletes by turns flows that drop one source, above all others in priority."""
    flow, deleting = divmod(number, 2)
    command, source = (DELETE_STRICT, flow) if deleting else (ADD, flow + LIFETIME)
    fixed = struct.pack("!17xB4xHIII4x", command, 0xFFFF, ANY, ANY, ANY)
    address = int(UNUSED_ADDRESSES) + source
    match = struct.pack("!HHIHII6x", 1, 18, OXM_ETH_TYPE, 0x0800, OXM_IPV4_SRC, address)
    return _message(FLOW_MOD, fixed + match)


def _control(path: Path, stop: threading.Event) -> None:
    with socket.socket(socket.AF_UNIX) as switch, switch.makefile("rb") as replies:
        switch.settimeout(PATIENCE)
        switch.connect(str(path))
        switch.sendall(_message(HELLO))
        start, sent = time.monotonic(), 0
        while not stop.wait(start + sent / RATE - time.monotonic()):
            switch.sendall(_flow_mod(sent))
            sent += 1
        switch.sendall(_message(BARRIER_REQUEST))
        kind = HELLO
        while kind != BARRIER_REPLY:
            _, kind, length = HEADER.unpack(replies.read(HEADER.size))
            body = replies.read(length - HEADER.size)
            if kind == ERROR:
                raise Failure(f"a flow mod was refused with error {body[:4].hex()}")
        if (rate := sent / (time.monotonic() - start)) < 0.9 * RATE:
            raise Failure(f"only {rate:.0f} flow mods a second were applied")


@contextmanager
def flow_mods(path: Path) -> Iterator[None]:
    """Sends them for the length of the block, and fails unless the switch kept up."""
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        controller = pool.submit(_control, path, stop)
        try:
            yield
        finally:
            stop.set()
        try:
            controller.result()
        except (OSError, struct.error) as error:
            raise Failure(f"the controller lost the switch: {error}") from None
