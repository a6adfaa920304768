"""The 64-byte frames that the engines replay, as pcap files, and the check of what comes out."""

from __future__ import annotations

import struct
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lab import Failure
from pipeline import Pipeline, Station

PCAP_HEADER = struct.pack("=IHH8xII", 0xA1B2C3D4, 2, 4, 65535, 1)
FRAME_LEN, IP_START, SEGMENT_START = 60, 14, 34
RECORD_HEADER = struct.pack("=8xII", FRAME_LEN, FRAME_LEN)
SEGMENT_LEN = FRAME_LEN - SEGMENT_START
TCP, UDP, SYN, ACK = 6, 17, 0x02, 0x10
FIRST_SOURCE_PORT, SOURCE_PORTS, FIRST_DESTINATION_PORT = 10_000, 50_000, 5000
STRIDE = 2654435761  # A prime, so that stepping by it visits every connection, scattered.

Ports = list[tuple[int, int]]


@dataclass(frozen=True)
class Traffic:
    """Connections from pod a to pod b, with a frame for each in every file."""

    connections: int
    openings: Path
    replies: Path
    requests: Path
    source: Station
    destination: Station
    first_ports: tuple[int, int]  # Of the first request, as it should arrive.

    def check(self, frame: bytes) -> None:
        """Fails unless this is the first request, as pod b should get it."""
        addresses = self.source.ip.packed + self.destination.ip.packed
        if not (
            len(frame) == FRAME_LEN
            and frame.startswith(_mac(self.destination))
            and frame[26:38] == addresses + struct.pack("!HH", *self.first_ports)
            and _sum(frame[IP_START:SEGMENT_START]) == 0
            and (_sum(frame[26:]) + frame[23] + SEGMENT_LEN) % 0xFFFF == 0
        ):
            raise Failure(f"a frame came out wrong: {frame.hex() or 'none at all'}")


def between_pods(pipeline: Pipeline, connections: int, skipped: int = 0) -> Traffic:
    """UDP. They are not the `skipped` connections that another call makes."""
    return _between(*pipeline.pods, connections, skipped)


@cache
def _between(a: Station, b: Station, connections: int, skipped: int) -> Traffic:
    order = (divmod(skipped + n * STRIDE % connections, SOURCE_PORTS) for n in range(connections))
    ports = [(FIRST_SOURCE_PORT + low, FIRST_DESTINATION_PORT + high) for high, low in order]
    rest = struct.pack("!H20x", SEGMENT_LEN)
    requests = _write(a, b, UDP, ports, rest)
    replies = _write(b, a, UDP, [(far, near) for near, far in ports], rest)
    return Traffic(connections, requests, replies, requests, a, b, ports[0])


@cache
def to_service(pipeline: Pipeline, connections: int) -> Traffic:
    """TCP, with a handshake."""
    (a, b), service, gateway = pipeline.pods, pipeline.service, pipeline.gateway
    sources = [FIRST_SOURCE_PORT + n * STRIDE % connections for n in range(connections)]
    out = [(source, service.port) for source in sources]
    back = [(service.target_port, source) for source in sources]
    virtual, client = Station(service.ip, gateway.mac), Station(a.ip, gateway.mac)

    def rest(sequence: int, acknowledged: int, flags: int) -> bytes:
        return struct.pack("!IIBBH10x", sequence, acknowledged, 0x50, flags, 0xFFFF)

    data = SEGMENT_LEN - 20
    openings = _write(a, virtual, TCP, out, rest(0, 0, SYN))
    replies = _write(b, client, TCP, back, rest(0, 1 + data, SYN | ACK))
    requests = _write(a, virtual, TCP, out, rest(1 + data, 1 + data, ACK))
    return Traffic(connections, openings, replies, requests, a, b, back[0][::-1])


def first_frame(pcap: Path) -> bytes:
    with pcap.open("rb") as file:
        file.seek(len(PCAP_HEADER) + len(RECORD_HEADER))
        return file.read(FRAME_LEN)


def _mac(station: Station) -> bytes:
    return bytes.fromhex(station.mac.replace(":", ""))


def _sum(words: bytes) -> int:
    return int.from_bytes(words, "big") % 0xFFFF


def _write(source: Station, destination: Station, protocol: int, ports: Ports, rest: bytes) -> Path:
    """`rest` is what follows the ports, with a checksum of zero."""
    addresses = source.ip.packed + destination.ip.packed
    ip = struct.pack("!HH4xBB", 0x4500, FRAME_LEN - IP_START, 64, protocol)
    ip += struct.pack("!H", 0xFFFF - _sum(ip + addresses)) + addresses
    head = RECORD_HEADER + _mac(destination) + _mac(source) + b"\x08\x00" + ip
    base = _sum(addresses + rest) + protocol + SEGMENT_LEN
    cut = 2 if protocol == UDP else 12
    before, after = rest[:cut], rest[cut + 2 :]
    pack = struct.Struct(f"!{len(head)}sHH{cut}sH{len(after)}s").pack
    with tempfile.NamedTemporaryFile(dir="/run", suffix=".pcap", delete=False) as file:
        file.write(PCAP_HEADER)
        file.writelines(
            pack(head, near, far, before, 0xFFFF - (base + near + far) % 0xFFFF, after)
            for near, far in ports
        )
    return Path(file.name)
