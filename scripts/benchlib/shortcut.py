"""Ordinary sockets between default ports, beside the kernel's own ways to forward."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from churn import flow_mods
from lab import PATIENCE, SWITCH_CPU, TRAFFIC_CPU
from probes import ends, stream_rate
from programs import SOCKETS, build_sockets
from row import Row, Target
from sample import Measure, Round, Sample
from switches import KernelOpenVswitch, LinuxBridge, Switch, Vswitch, running
from usage import Usage

PORT = 8080  # The policy in examples/node.flows allows it.
ON = Vswitch(tunnel="vxlan")
OFF = replace(ON, other_config=("shortcut=false",))
ONE_PROCESSOR = replace(ON, main_cpu=TRAFFIC_CPU, poll_cpu=TRAFFIC_CPU)
BRIDGE = LinuxBridge()
ON_AND_OFF = {"vswitch": ON, "vswitch, shortcut off": OFF}


@cache
def _stream(this: Round, switch: Switch, kind: str = "pods") -> Sample:
    """`kind` is pods, service, nodes or changing."""
    pipeline = this.pipeline.without_hairpin()
    with running(switch, pipeline, across_nodes=kind == "nodes") as nodes:
        host = nodes[0].host
        service = pipeline.service if kind == "service" and switch != BRIDGE else None
        changes = flow_mods(host.folder / "br0.mgmt", SWITCH_CPU)
        with changes if kind == "changing" else nullcontext():
            return stream_rate(nodes, this.seconds, service)


def _stream_cpu(this: Round, switch: Switch) -> Sample:
    return Sample(_stream(this, switch, "pods").cpu or 0)


def exchanges(this: Round, switch: Switch, mode: str, across: bool = False) -> Sample:
    with running(switch, this.pipeline, across) as nodes:
        sender, receiver = ends(nodes)
        # Closed connections would use up the ports.
        sender.host.sh("sysctl -qw net.ipv4.tcp_max_tw_buckets=0")
        receiver.host.spawn(f"{SOCKETS} serve {PORT} {this.seconds + PATIENCE:.0f}", TRAFFIC_CPU)
        receiver.host.wait_for(f"ss --listening --tcp --numeric | grep :{PORT}")
        command = f"{SOCKETS} {mode} {receiver.station.ip} {PORT} {this.seconds}"
        usage = Usage(node.host for node in nodes)
        return usage.exchanged(float(sender.host.sh(command, this.seconds + PATIENCE)))


def _sockets(this: Round, switch: Switch, mode: str, scale: float, across: bool = False) -> Sample:
    sample = exchanges(this, switch, mode, across)
    return replace(sample, value=sample.value * scale)


def shortcut_rows() -> dict[str, Row]:
    """Where the kernel has OVS's datapath loaded, that is the peer, and the bridge a reference."""
    has_datapath = Path("/sys/module/openvswitch").exists()

    def row(
        title: str,
        unit: str,
        probe: Callable[[Round, Switch], Sample],
        share_of_bridge: float,
        ours: Mapping[str, Switch] = ON_AND_OFF,
    ) -> Row:
        def each(cases: Mapping[str, Switch]) -> dict[str, Measure]:
            return {name: partial(measure, switch=it) for name, it in cases.items()}

        def measure(this: Round, switch: Switch) -> Sample:
            return probe(this, switch)

        bridge = each({"Linux bridge": BRIDGE})
        if has_datapath:
            ovs = each({"OVS, kernel datapath": KernelOpenVswitch()})
            return Row(title, unit, each(ours), ovs, Target(1), bridge, build_sockets)
        ratio = 1 / share_of_bridge if unit == "us" else share_of_bridge
        return Row(title, unit, each(ours), bridge, Target(ratio), prepare=build_sockets)

    def stream(kind: str) -> Callable[[Round, Switch], Sample]:
        return lambda this, switch: _stream(this, switch, kind)

    def sockets(mode: str, scale: float, across: bool = False) -> Callable[[Round, Switch], Sample]:
        return partial(_sockets, mode=mode, scale=scale, across=across)

    one_core = {
        "vswitch, one processor": ONE_PROCESSOR,
        "vswitch, shortcut off, two processors": OFF,
    }
    connecting = {**ON_AND_OFF, "vswitch, one processor": ONE_PROCESSOR}
    return {
        "shortcut-tcp": row("One TCP stream", "Gbit/s", stream("pods"), 0.95),
        "shortcut-cpu": Row(
            "The daemon's processor time meanwhile",
            "%",
            {"vswitch": partial(_stream_cpu, switch=ON)},
            {"vswitch, shortcut off": partial(_stream_cpu, switch=OFF)},
            Target(value=5),
        ),
        "shortcut-service": row("One TCP stream to a Service", "Gbit/s", stream("service"), 0.95),
        "shortcut-flow-mods": Row(
            "One TCP stream under 100 flow mods a second",
            "Gbit/s",
            {"with flow mods": lambda this: _stream(this, ON, "changing")},
            {"without": lambda this: _stream(this, ON, "pods")},
            Target(0.95),
        ),
        "shortcut-latency": row("TCP round trip", "us", sockets("rr", 1), 0.9),
        "shortcut-udp": row("64-byte UDP", "Mpps", sockets("udp", 1e-6), 1, one_core),
        "shortcut-vxlan-tcp": row("One TCP stream over VXLAN", "Gbit/s", stream("nodes"), 0.9),
        "shortcut-vxlan-latency": row("Round trip over VXLAN", "us", sockets("rr", 1, True), 0.9),
        "shortcut-connect": row(
            "A new connection for each exchange",
            "thousand/s",
            sockets("crr", 1e-3),
            0.8,
            connecting,
        ),
    }
