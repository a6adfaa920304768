"""How long one client's large request holds up another client, packets and BFD.

The poll thread has a CPU to itself. Pings cross it every millisecond, and so do datagrams that
miss the cache and learn a flow, so it needs every lock that it ever takes. A ping is timed by the
kernel, whatever else runs on the sender's CPU.
"""

from __future__ import annotations

import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import openflow
from lab import PATIENCE, TRAFFIC_CPU, Failure, Host
from openflow import ANY, DELETE, ECHO_REPLY, ECHO_REQUEST, FLOW_MOD, PACKET_OUT, message
from pipeline import POD_A_PORT
from row import Row, Target
from sample import Measure, Round, Sample
from spray import ADDRESSES
from switches import POLLING, Daemon, OpenVswitch, running
from topology import Node

PYTHON = f"{sys.executable} -B {Path(__file__).resolve().parent}"
SPRAY, PINGER = f"{PYTHON}/spray.py", f"{PYTHON}/pinger.py"
MISS_PORT, LEARN_PORT, BULK_TABLE, LEARNED_TABLE = 9, 10, 200, 201
TO_TABLE = 0xFFFFFFF9
PROBE_FLOWS = f"""
priority=65000,udp,nw_dst={ADDRESSES},tp_dst={MISS_PORT},actions=move:ip_dst->reg15
priority=65000,udp,nw_dst={ADDRESSES},tp_dst={LEARN_PORT},actions=\
learn(table={LEARNED_TABLE},eth_type=0x800,ip_src,ip_dst)
"""
BFD_LINK = "ovs-vsctl add-br br1 -- set Bridge br1 datapath_type=netdev fail_mode=secure" + "".join(
    f" -- add-port {bridge} {name} -- set Interface {name} type=patch options:peer={peer}"
    " bfd:enable=true bfd:min_rx=100"
    for bridge, name, peer in (("br0", "near", "far"), ("br1", "far", "near"))
)


class Stall(NamedTuple):
    """Milliseconds."""

    echo: float
    ping: float


def _idle(node: Node, size: int) -> None:
    time.sleep(2)


def _bundle(node: Node, size: int) -> None:
    node.host.sh("ovs-ofctl --bundle add-flows br0 replacement", 4 * PATIENCE)


def _deletes(node: Node, size: int) -> None:
    """Each selects by part of the cookie, and finds nothing."""
    rest = struct.pack("!QBB6xIII4xHH4x", 2**48 - 1, 0xFF, DELETE, ANY, ANY, ANY, 1, 4)
    requests = (message(FLOW_MOD, struct.pack("!Q", 2**40 + n) + rest) for n in range(600))
    _carry_out(node.host, b"".join(requests))


def _dumps(node: Node, size: int) -> None:
    node.host.sh("ovs-appctl dpctl/dump-flows >dump; ovs-ofctl dump-flows br0 >dump", 4 * PATIENCE)


def _packet_outs(node: Node, size: int) -> None:
    """Each learns a flow."""
    head = struct.pack("!IIH6xHHI8x", ANY, POD_A_PORT, 16, 0, 16, TO_TABLE)
    frame = struct.Struct("!12xHHH4xBB2xIIHHH20x").pack
    to = int(ADDRESSES[1])
    frames = (frame(0x800, 0x4500, 46, 64, 17, n, to, 1, LEARN_PORT, 26) for n in range(size // 5))
    _carry_out(node.host, b"".join(message(PACKET_OUT, head + it) for it in frames))


def _reconfigure(node: Node, size: int) -> None:
    names = [f"patch{number}" for number in range(size // 200)]
    port = "-- add-port br0 {0} -- set Interface {0} type=patch options:peer=none"
    node.host.sh(f"ovs-vsctl {' '.join(map(port.format, names))} 2>/dev/null", 4 * PATIENCE)
    node.host.sh("ovs-vsctl add-port br0 new -- set Interface new type=internal")
    node.host.sh(f"ovs-vsctl {' '.join(f'-- del-port {it}' for it in names)}", 4 * PATIENCE)


JOBS: dict[str, tuple[str, Callable[[Node, int], None]]] = {
    "idle": ("nothing", _idle),
    "bundle": ("a bundle that replaces them", _bundle),
    "deletes": ("600 pipelined deletes", _deletes),
    "dumps": ("dumps of flows and megaflows", _dumps),
    "packet-outs": ("packet-outs that learn", _packet_outs),
    "ports": ("adding and deleting ports", _reconfigure),
}


def _carry_out(host: Host, requests: bytes) -> None:
    with openflow.connect(host.folder / "br0.mgmt") as switch:
        switch.send(requests)
        switch.barrier()


@contextmanager
def _echoes(host: Host) -> Iterator[list[float]]:
    """The seconds that each took, during the block."""
    stop, times = threading.Event(), list[float]()

    def ask(switch: openflow.Connection) -> None:
        while not stop.wait(0.005):
            start = time.monotonic()
            switch.call(ECHO_REQUEST, ECHO_REPLY)
            times.append(time.monotonic() - start)

    with openflow.connect(host.folder / "br0.mgmt") as switch, ThreadPoolExecutor() as pool:
        asking = pool.submit(ask, switch)
        try:
            yield times
        finally:
            stop.set()
        asking.result()


def _prepare(node: Node, size: int) -> None:
    host, (sender, receiver) = node.host, node.pods
    flows = "".join(
        f"table={BULK_TABLE},cookie={n + 1},metadata={n},actions=drop\n" for n in range(size)
    )
    (host.folder / "flows").write_text(PROBE_FLOWS + flows)
    (host.folder / "replacement").write_text(f"delete table={BULK_TABLE}\n{flows}")
    host.sh(f"{BFD_LINK}; ovs-ofctl --bundle add-flows br0 flows", 4 * PATIENCE)
    host.sh("ovs-vsctl wait-until Interface near bfd_status:forwarding=true")
    sender.host.spawn(f"{SPRAY} {LEARN_PORT} 300000 0.001", TRAFFIC_CPU)
    sender.host.spawn(f"chrt --fifo 1 {PINGER} {receiver.station.ip} >pings", TRAFFIC_CPU)
    sender.host.wait_for("test -s pings")


def _flaps(host: Host) -> int:
    return int(host.sh("ovs-vsctl get Interface near bfd_status:flap_count").strip('"\n'))


def _longest_ping(pings: str, start: float, end: float) -> float:
    answers = (map(float, line.split()) for line in pings.split("\n")[:-1])
    times = [1e3 * took for at, took in answers if start <= at - took <= end]
    if not times:
        raise Failure("no ping was answered")
    return max(times)


@cache
def _measure(this: Round, switch: Daemon, size: int) -> tuple[dict[str, Stall], int]:
    """By job, and how often BFD changed its state in all."""
    with running(switch, this.pipeline) as [node]:
        _prepare(node, size)
        stalls, flaps = {}, _flaps(node.host)
        for name, (_, job) in JOBS.items():
            if job is _dumps:
                node.pods[0].host.sh(f"{SPRAY} {MISS_PORT} {size} 0; sleep 1.2")
            start = time.time()
            with _echoes(node.host) as echoes:
                job(node, size)
                time.sleep(0.2)
            pings = (node.pods[0].host.folder / "pings").read_text()
            stalls[name] = Stall(1e3 * max(echoes), _longest_ping(pings, start, time.time()))
        return stalls, _flaps(node.host) - flaps


def stall_rows(flows: int) -> dict[str, Row]:
    ours, peer = replace(POLLING, main_cpu=TRAFFIC_CPU), OpenVswitch("afxdp", pod_offloads=False)

    def row(
        title: str, unit: str, pick: Callable[[dict[str, Stall], int], float], target: Target
    ) -> Row:
        def measure(switch: Daemon) -> Measure:
            return lambda this: Sample(pick(*_measure(this, switch, flows)))

        title = f"{title}; flows: {flows:,}"
        return Row(title, unit, {"vswitch": measure(ours)}, {"OVS afxdp": measure(peer)}, target)

    def job_rows(name: str, what: str) -> dict[str, Row]:
        echo, ping = f"Longest echo during {what}", f"Longest ping during {what}"
        return {
            f"stall-echo-{name}": row(echo, "ms", lambda it, _: it[name].echo, Target(value=100)),
            f"stall-poll-{name}": row(ping, "ms", lambda it, _: it[name].ping, Target(value=2)),
        }

    rows = {key: it for name, (what, _) in JOBS.items() for key, it in job_rows(name, what).items()}
    return rows | {"stall-bfd": row("BFD during all", "flaps", lambda _, flaps: flaps, Target())}
