"""The measurements. Each takes working nodes and a duration, and returns one number."""

from __future__ import annotations

import json
import re
import statistics

from lab import PATIENCE, TRAFFIC_CPU, Failure
from topology import POD_DEVICES, Node, Pod

PING_INTERVAL = 0.002


def _ends(nodes: list[Node]) -> tuple[Pod, Pod]:
    """The sender and the receiver, once one has answered the other."""
    sender, receiver = nodes[0].pods[0], nodes[-1].pods[-1]
    sender.host.sh(f"ping -q -c 1 -i 0.2 -w 10 {receiver.station.ip}")
    return sender, receiver


def packet_rate(nodes: list[Node], seconds: float, connections: int) -> float:
    """Millions of 64-byte UDP frames delivered a second, with more offered than can be."""
    sender, receiver = _ends(nodes)
    # A veth takes the generator's XDP frames only if it has an XDP program or GRO.
    if "xdp" not in nodes[0].host.sh(f"ip link show {POD_DEVICES[0]}"):
        nodes[0].host.sh(f"ethtool -K {POD_DEVICES[0]} gro on")
    command = f"vswitch-load --connections {connections} --seconds {seconds}"
    for role, pod in (("sender", sender), ("receiver", receiver)):
        command += f" --{role}-netns {pod.host.name} --{role}-interface eth0"
        command += f" --{role}-mac {pod.station.mac} --{role}-ip {pod.station.ip}"
    report = json.loads(sender.host.sh(command, seconds + PATIENCE))
    if report["wrong_pps"]:
        raise Failure(f"{report['wrong_pps']} frames a second arrived damaged")
    return float(report["delivered_pps"]) / 1e6


def tcp_stream(nodes: list[Node], seconds: float) -> float:
    """Gbit/s received over one connection."""
    sender, receiver = _ends(nodes)
    receiver.host.spawn("iperf3 --server --one-off", TRAFFIC_CPU)
    receiver.host.wait_for("ss --listening --tcp --numeric | grep :5201")
    whole_seconds = max(1, round(seconds))
    command = f"iperf3 -c {receiver.station.ip} -t {whole_seconds} --connect-timeout 2000 --json"
    report = json.loads(sender.host.sh(f"{command} || true", whole_seconds + 6))
    if "error" in report:
        raise Failure(report["error"])
    return float(report["end"]["sum_received"]["bits_per_second"]) / 1e9


def round_trip(nodes: list[Node], seconds: float) -> float:
    """The median round trip of a ping in microseconds, through a switch that is otherwise idle."""
    sender, receiver = _ends(nodes)
    count = max(1, round(seconds / PING_INTERVAL))
    command = f"ping -c {count} -i {PING_INTERVAL} {receiver.station.ip}"
    times = re.findall(r"time=([\d.]+) ms", sender.host.sh(command, seconds + PATIENCE))
    return statistics.median(map(float, times)) * 1000
