"""A controller that keeps changing table 0, which every packet passes through."""

from __future__ import annotations

import os
import struct
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from ipaddress import IPv4Address
from pathlib import Path

import openflow
from lab import TRAFFIC_CPU, Failure
from openflow import ADD, ANY, DELETE_STRICT, FLOW_MOD, message

RATE = 100
LIFETIME = 10  # A flow is deleted after this many more have been added.
UNUSED_ADDRESSES = IPv4Address("198.18.0.0")
OXM_ETH_TYPE, OXM_IPV4_SRC = 0x80000A02, 0x80001604


def _flow_mod(number: int) -> bytes:
    """Adds and deletes by turns flows that drop one source, above all others in priority."""
    flow, deleting = divmod(number, 2)
    command, source = (DELETE_STRICT, flow) if deleting else (ADD, flow + LIFETIME)
    fixed = struct.pack("!17xB4xHIII4x", command, 0xFFFF, ANY, ANY, ANY)
    address = int(UNUSED_ADDRESSES) + source
    match = struct.pack("!HHIHII6x", 1, 18, OXM_ETH_TYPE, 0x0800, OXM_IPV4_SRC, address)
    return message(FLOW_MOD, fixed + match)


def _control(path: Path, stop: threading.Event, cpu: int) -> None:
    os.sched_setaffinity(0, {cpu})
    with openflow.connect(path) as switch:
        start, sent = time.monotonic(), 0
        while not stop.wait(start + sent / RATE - time.monotonic()):
            switch.send(_flow_mod(sent))
            sent += 1
        switch.barrier()
        if (rate := sent / (time.monotonic() - start)) < 0.9 * RATE:
            raise Failure(f"only {rate:.0f} flow mods a second were applied")


@contextmanager
def flow_mods(path: Path, cpu: int = TRAFFIC_CPU) -> Iterator[None]:
    """Sends them for the length of the block, and fails unless the switch kept up."""
    stop = threading.Event()
    with ThreadPoolExecutor() as pool:
        controller = pool.submit(_control, path, stop, cpu)
        try:
            yield
        finally:
            stop.set()
        controller.result()
