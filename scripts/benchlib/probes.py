"""Measurements of traffic between pods."""

from __future__ import annotations

import json
import re
import statistics
from functools import cache
from typing import NamedTuple

from churn import flow_mods
from lab import PATIENCE, TRAFFIC_CPU, Failure
from pipeline import Service
from sample import Round, Sample
from switches import Switch, running
from topology import POD_DEVICES, Node, Pod
from usage import Usage

PING_INTERVAL = 0.002


def ends(nodes: list[Node]) -> tuple[Pod, Pod]:
    """The sender and the receiver, once one has answered the other."""
    sender, receiver = nodes[0].pods[0], nodes[-1].pods[-1]
    sender.host.sh(f"ping -q -c 1 -i 0.2 -w 10 {receiver.station.ip}")
    return sender, receiver


def offer_load(nodes: list[Node], options: str, patience: float) -> tuple[dict[str, float], Usage]:
    sender, receiver = ends(nodes)
    # A veth takes the generator's XDP frames only if it has an XDP program or GRO.
    if "xdp" not in nodes[0].host.sh(f"ip link show {POD_DEVICES[0]}"):
        nodes[0].host.sh(f"ethtool -K {POD_DEVICES[0]} gro on")
    command = f"vswitch-load {options}"
    for role, pod in (("sender", sender), ("receiver", receiver)):
        command += f" --{role}-netns {pod.host.name} --{role}-interface eth0"
        command += f" --{role}-mac {pod.station.mac} --{role}-ip {pod.station.ip}"
    usage = Usage(node.host for node in nodes)
    report: dict[str, float] = json.loads(sender.host.sh(command, patience))
    if report["wrong_pps"]:
        raise Failure(f"{report['wrong_pps']} frames a second arrived damaged")
    if not report["delivered_pps"]:
        raise Failure("no frames arrived")
    return report, usage


def rate_through(nodes: list[Node], seconds: float, connections: int) -> Sample:
    """Millions of 64-byte UDP frames delivered a second, with more offered than can be."""
    report, usage = offer_load(
        nodes, f"--connections {connections} --seconds {seconds}", seconds + PATIENCE
    )
    saturated = report["offered_pps"] > 1.05 * report["delivered_pps"]
    return usage.offered(report["delivered_pps"] / 1e6, saturated)


@cache
def packet_rate(this: Round, switch: Switch, connections: int) -> Sample:
    with running(switch, this.pipeline) as nodes:
        return rate_through(nodes, this.seconds, connections)


def rate_under_flow_mods(this: Round, switch: Switch, connections: int) -> Sample:
    with running(switch, this.pipeline) as nodes, flow_mods(nodes[0].host.folder / "br0.mgmt"):
        return rate_through(nodes, this.seconds, connections)


class Opening(NamedTuple):
    rate: Sample  # Thousands of connections a second.
    memory: Sample  # Bytes for each.


@cache
def open_connections(this: Round, switch: Switch, connections: int, service: bool) -> Opening:
    """Each is one frame: UDP to pod b, or a SYN to the Service."""
    pipeline, options = this.pipeline.without_hairpin(), f"--open --connections {connections}"
    if service:
        options += f" --gateway-mac {pipeline.gateway.mac} --virtual-ip {pipeline.service.ip}"
        options += f" --tcp-port {pipeline.service.port}"
        options += f" --receiver-port {pipeline.service.target_port}"
    with running(switch, pipeline) as nodes:
        host = nodes[0].host
        before = host.memory()
        report, usage = offer_load(nodes, options, 2 * PATIENCE)
        rate = usage.offered(report["delivered_pps"] / 1e3, report["waiting_share"] > 0.15)
        tracked = int(host.sh("ovs-appctl dpctl/ct-get-nconns"))
        if tracked < 0.9 * report["connections"]:
            raise Failure(f"{tracked} of {report['connections']} connections are tracked")
        return Opening(rate, Sample((host.memory() - before) / tracked))


def stream_rate(
    nodes: list[Node], seconds: float, service: Service | None = None, warm_up: int = 0
) -> Sample:
    """Gbit/s received over one connection."""
    seconds = max(1, round(seconds))
    sender, receiver = ends(nodes)
    port = service.target_port if service else 5201
    receiver.host.spawn(f"iperf3 --server --one-off --port {port}", TRAFFIC_CPU)
    receiver.host.wait_for(f"ss --listening --tcp --numeric | grep :{port}")
    target = f"{service.ip} --port {service.port}" if service else receiver.station.ip
    command = f"iperf3 -c {target} -t {seconds} --omit {warm_up} --connect-timeout 2000 --json"
    usage = Usage(node.host for node in nodes)
    report = json.loads(sender.host.sh(f"{command} || true", seconds + warm_up + 6))
    if "error" in report:
        raise Failure(report["error"])
    return usage.exchanged(report["end"]["sum_received"]["bits_per_second"] / 1e9)


def tcp_stream(this: Round, switch: Switch, across_nodes: bool = False) -> Sample:
    with running(switch, this.pipeline, across_nodes) as nodes:
        return stream_rate(nodes, this.seconds)


def round_trip(this: Round, switch: Switch) -> Sample:
    """The median round trip of a ping in microseconds, through a switch that is otherwise idle."""
    count = max(1, round(this.seconds / PING_INTERVAL))
    with running(switch, this.pipeline) as nodes:
        sender, receiver = ends(nodes)
        command = f"ping -c {count} -i {PING_INTERVAL} {receiver.station.ip}"
        times = re.findall(
            r"time=([\d.]+) ms", sender.host.sh(command, 10 * this.seconds + PATIENCE)
        )
    return Sample(statistics.median(map(float, times)) * 1000)
