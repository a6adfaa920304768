"""What is measured, against what, and with which target. To add a comparison, add a row."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

import dpdk
import synthetic
from control import add_port, flow_cost, idle_cpu, load_flows, rate_among_ports
from engine import Workload, packet_cost
from floods import flood_rows
from mirror import mirror_rows
from pipeline import Pipeline
from probes import open_connections, packet_rate, rate_under_flow_mods, round_trip, tcp_stream
from programs import build_forwarder, unpack_ovs_dpdk
from restart import restart_rows
from row import Row, Target
from sample import Measure, Round, Sample
from services import service_rows
from shortcut import shortcut_rows
from stalls import stall_rows
from switches import POLLING, BareForwarder, Daemon, LinuxBridge, OpenVswitch, Switch, Vswitch
from vhost import vhost_rows

T = TypeVar("T")
Size = Callable[[int], int]

DEFAULT = {"vswitch default": Vswitch()}
POLLED = {"vswitch default, shortcut off": POLLING}
AFXDP = {"vswitch afxdp": Vswitch("afxdp")}
OVS_AFXDP: dict[str, Daemon] = {"OVS afxdp": OpenVswitch("afxdp")}
OVS_ANY_CACHE = {
    **OVS_AFXDP,
    "OVS afxdp, EMC off": OpenVswitch("afxdp", dpdk.CACHES["EMC off"]),
    "OVS afxdp, EMC off, SMC on": OpenVswitch("afxdp", dpdk.CACHES["EMC off, SMC on"]),
}
OVS_TSO = {"OVS system, TSO": OpenVswitch("system", ("userspace-tso-enable=true",))}
BRIDGE = {"Linux bridge": LinuxBridge()}


def _each(probe: Callable[[Round, T], Sample], cases: Mapping[str, T]) -> dict[str, Measure]:
    def bind(case: T) -> Measure:
        return lambda this: probe(this, case)

    return {name: bind(case) for name, case in cases.items()}


def _versus(
    title: str,
    unit: str,
    probe: Callable[[Round, T], Sample],
    ours: Mapping[str, T],
    peers: Mapping[str, T],
    target: Target,
) -> Row:
    return Row(title, unit, _each(probe, ours), _each(probe, peers), target)


def _engine_rows(size: Size) -> dict[str, Row]:
    def row(what: str, workload: Workload, speed_up: float) -> Row:
        title = f"Engine, {what}, connections: {workload.connections:,}"
        ours = _each(packet_cost, {"vswitch": workload})
        settings = {f"OVS-DPDK, {name}": name for name in dpdk.settings(workload)}
        peers = _each(lambda this, name: dpdk.packet_cost(this, workload, name), settings)
        return Row(title, "ns", ours, peers, Target(1 / speed_up), prepare=unpack_ovs_dpdk)

    usual = Workload(size(10_000))
    return {
        "engine-1": row("UDP", Workload(1), 3.5),
        "engine-10k": row("UDP", usual, 5.5),
        "engine-threads": Row(
            "Engine on two threads, separate connections",
            "ns",
            {"two threads": partial(packet_cost, workload=usual, two_threads=True)},
            _each(packet_cost, {"one thread": usual}),
            Target(1 / 1.8),
        ),
        "engine-service": row("TCP through a Service", replace(usual, service=True), 2),
        "engine-uncached": row("cache off", replace(usual, cached=False), 2),
        "engine-1m": row("UDP", Workload(size(1_000_000)), 5.5),
    }


def _rate_rows(size: Size) -> dict[str, Row]:
    connections, ports = size(10_000), max(3, size(250))
    rate = partial(packet_rate, connections=connections)
    title = f"64-byte UDP, connections: {connections:,}"
    bare_afxdp = _each(rate, {"bare AF_XDP": BareForwarder("afxdp")})
    bare_packet = _each(rate, {"bare AF_PACKET + AF_XDP": BareForwarder("packet")})
    changing = _each(
        partial(rate_under_flow_mods, connections=connections), {"with flow mods": Vswitch("afxdp")}
    )
    crowded = _each(
        partial(rate_among_ports, connections=connections, ports=ports),
        {f"{ports} ports": POLLING},
    )
    return {
        "rate-afxdp": Row(
            f"{title}, afxdp ports",
            "Mpps",
            _each(rate, AFXDP),
            _each(rate, OVS_ANY_CACHE),
            Target(share_of_reference=0.9),
            bare_afxdp,
            build_forwarder,
        ),
        "rate-flow-mods": Row(
            "Rate under 100 flow mods a second", "Mpps", changing, _each(rate, AFXDP), Target(0.9)
        ),
        "rate-default": Row(
            f"{title}, default ports",
            "Mpps",
            _each(rate, POLLED),
            bare_packet,
            Target(0.85),
            prepare=build_forwarder,
        ),
        "rate-ports": Row(
            f"Rate with {ports} ports, 2 of them busy",
            "Mpps",
            crowded,
            _each(rate, POLLED),
            Target(0.9),
        ),
    }


def _stream_rows() -> dict[str, Row]:
    spinning = {
        f"{name}, spinning": replace(switch, other_config=(*switch.other_config, "pmd-sleep-max=0"))
        for name, switch in {**AFXDP, **POLLED}.items()
    }
    tunnelling = {"vswitch, br-phy": Vswitch(br_phy=True), "vswitch, host's UDP stack": POLLING}
    ovs_tunnelling = {
        **OVS_TSO,
        "OVS system, pods' tx off": OpenVswitch("system", pod_offloads=False),
        # Both nodes share one CPU, where a thread that spins holds up the other.
        "OVS afxdp, pods' tx off, sleeping": OpenVswitch(
            "afxdp", ("pmd-maxsleep=50",), pod_offloads=False
        ),
    }
    across = partial(tcp_stream, across_nodes=True)
    return {
        "tcp": Row(
            "One TCP stream between pods",
            "Gbit/s",
            _each(tcp_stream, POLLED),
            _each(tcp_stream, OVS_TSO),
            Target(1.75),
            _each(tcp_stream, BRIDGE),
        ),
        "tcp-tunnel": Row(
            "One TCP stream between nodes, over Geneve",
            "Gbit/s",
            _each(across, tunnelling),
            _each(across, ovs_tunnelling),
            Target(2.5),
            _each(across, {"Linux bridge, kernel VXLAN": LinuxBridge()}),
        ),
        "latency": Row(
            "Round trip between pods",
            "us",
            _each(round_trip, {**spinning, **POLLED}),
            _each(round_trip, OVS_AFXDP),
            Target(1),
        ),
    }


def _connection_rows(size: Size) -> dict[str, Row]:
    # One pod has the source ports for only so many connections to one Service.
    udp, tcp = max(10_000, size(400_000)), max(10_000, size(50_000))

    def direct(this: Round, switch: Switch) -> Sample:
        return open_connections(this, switch, udp, False).rate

    def translated(this: Round, switch: Switch) -> Sample:
        return open_connections(this, switch, tcp, True).rate

    def memory(this: Round, switch: Switch) -> Sample:
        return open_connections(this, switch, udp, False).memory

    peers: dict[str, Daemon] = {
        name: switch for name, switch in OVS_ANY_CACHE.items() if "SMC" not in name
    }
    return {
        "connect-pod": _versus(
            "New connections, UDP between pods", "thousand/s", direct, AFXDP, peers, Target(1.9)
        ),
        "connect-service": _versus(
            "New connections, TCP to a Service", "thousand/s", translated, AFXDP, peers, Target(2)
        ),
        "connect-memory": _versus(
            f"Memory for a connection, of {udp:,}", "bytes", memory, AFXDP, OVS_AFXDP, Target(1)
        ),
    }


def _flow_rows(name: str, flows: int, bundle: bool, time_ratio: float) -> dict[str, Row]:
    def time(this: Round, switch: Switch) -> Sample:
        return load_flows(this, switch, flows, bundle, True).time

    def unpinned(this: Round, switch: Switch) -> Sample:
        return load_flows(this, switch, flows, bundle, False).time

    def memory(this: Round, switch: Switch) -> Sample:
        return load_flows(this, switch, flows, bundle, True).memory

    what = f"{flows:,} flows, {'as a bundle' if bundle else 'one by one'}"
    ours: dict[str, Switch] = {"vswitch": Vswitch()}
    peers: dict[str, Switch] = {"OVS": OpenVswitch("system")}
    return {
        name: _versus(f"Load {what}", "s", time, ours, peers, Target(time_ratio)),
        f"{name}-unpinned": _versus(
            f"Load {what}, unpinned", "s", unpinned, ours, peers, Target(time_ratio)
        ),
        f"{name}-memory": _versus(f"Memory for {what}", "MiB", memory, ours, peers, Target(0.5)),
    }


def _port_rows(size: Size) -> dict[str, Row]:
    def time(this: Round, switch: Daemon) -> Sample:
        return add_port(this, switch, 2).time

    def memory(this: Round, switch: Daemon) -> Sample:
        return add_port(this, switch, 2).memory

    ours, ports = {**AFXDP, **DEFAULT}, max(2, size(50))
    # OVS spins however few its ports are, and each takes it long to add.
    ovs_idle = _each(partial(idle_cpu, ports=2), {"OVS afxdp, 2 ports": OpenVswitch("afxdp")})
    return {
        "port-add": _versus("Add a port", "ms", time, ours, OVS_AFXDP, Target(0.2)),
        "port-memory": _versus(
            "Memory for a port", "MiB", memory, ours, OVS_AFXDP, Target(value=8)
        ),
        "port-idle": Row(
            f"Idle CPU with {ports} ports",
            "%",
            _each(partial(idle_cpu, ports=ports), DEFAULT),
            ovs_idle,
            Target(value=2),
        ),
    }


def _growth_rows(size: Size) -> dict[str, Row]:
    """A cost that should not depend on the size may double, as the processor's caches run out."""

    def row(
        title: str, unit: str, probe: Callable[[Round, int], Sample], usual: int, ratio: float = 2
    ) -> Row:
        small = max(2, size(usual))
        return _versus(
            f"Tenfold {title}",
            unit,
            probe,
            {f"{10 * small:,}": 10 * small},
            {f"{small:,}": small},
            Target(ratio),
        )

    def uncached(make: Callable[[Pipeline, int], Pipeline]) -> Callable[[Round, int], Sample]:
        workload = Workload(1000, cached=False)
        return lambda this, n: packet_cost(
            replace(this, pipeline=make(this.pipeline, n), seconds=this.seconds / 2), workload
        )

    return {
        "growth-load": row("flows: loading one", "us", flow_cost, 10_000),
        "growth-flows": row(
            "flows: an uncached packet", "ns", uncached(synthetic.with_flows), 10_000
        ),
        # A lookup has to try every mask, and to count every clause that the packet meets.
        "growth-masks": row(
            "masks: an uncached packet", "ns", uncached(synthetic.with_masks), 30, 2.5
        ),
        "growth-conjunctions": row(
            "conjunctive rules: an uncached packet",
            "ns",
            uncached(synthetic.with_conjunctions),
            100,
            10,
        ),
        "growth-buckets": row(
            "group buckets: an uncached packet", "ns", uncached(synthetic.with_buckets), 50
        ),
        "growth-connections": row(
            "connections: a packet", "ns", lambda this, n: packet_cost(this, Workload(n)), 100_000
        ),
        "growth-ports": row(
            "ports: adding one", "ms", lambda this, n: add_port(this, Vswitch(), n).time, 25
        ),
    }


def all_rows(scale: float) -> dict[str, Row]:
    def size(full: int) -> int:
        return round(full * scale)

    return {
        **shortcut_rows(),
        **mirror_rows(),
        **_engine_rows(size),
        **vhost_rows(size(10_000)),
        **_rate_rows(size),
        **service_rows(size(10_000)),
        **flood_rows(size(10_000)),
        **_stream_rows(),
        **_connection_rows(size),
        **_flow_rows("load", size(100_000), bundle=False, time_ratio=0.5),
        **_flow_rows("load-bundle", size(100_000), bundle=True, time_ratio=1),
        **_port_rows(size),
        **restart_rows(size),
        **stall_rows(size(100_000)),
        **_growth_rows(size),
    }
