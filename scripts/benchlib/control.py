"""Measurements of loading flows, and of adding and keeping ports."""

from __future__ import annotations

import re
import statistics
import time
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from lab import PATIENCE, SWITCH_CPU, TRAFFIC_CPU, Failure, Host
from probes import rate_through
from sample import Round, Sample
from switches import Daemon, Switch, Vswitch, running
from synthetic import policy_flows
from topology import POD_DEVICES
from usage import Usage

MIB = 1 << 20
TIMED_PORTS = 4
SETTLE = 0.3
IDLE_SAMPLES = 5  # Idling is watched for longer, to take in work that is done every few seconds.


class Cost(NamedTuple):
    time: Sample
    memory: Sample  # MiB, resident.


@cache
def load_flows(this: Round, switch: Switch, flows: int, bundle: bool, pinned: bool) -> Cost:
    """Into an empty bridge. The time is in seconds, and includes the client's."""
    with running(switch, replace(this.pipeline, flows="", groups="")) as [node]:
        host = node.host
        (host.folder / "many").write_text(policy_flows(flows))
        command = f"ovs-ofctl {'--bundle' * bundle} add-flows br0 many"
        if not pinned:
            both = f"--cpu-list {TRAFFIC_CPU},{SWITCH_CPU}"
            for pid in host.pids:
                host.sh(f"taskset --all-tasks --pid {both} {pid}")
            command = f"taskset {both} {command}"
        before, usage = host.memory(), Usage([host])
        seconds = usage.exchanged(host.time(command, 4 * PATIENCE))
        time.sleep(SETTLE)
        memory = host.memory() - before
        if not re.search(rf"flow_count={flows}\b", host.sh("ovs-ofctl dump-aggregate br0")):
            raise Failure(f"the bridge does not have {flows} flows")
    return Cost(seconds, Sample(memory / MIB))


def flow_cost(this: Round, flows: int) -> Sample:
    """Microseconds to load each."""
    return Sample(load_flows(this, Vswitch(), flows, False, True).time.value * 1e6 / flows)


def _make_devices(host: Host, prefix: str, count: int) -> list[str]:
    names = [f"{prefix}{number}" for number in range(count)]
    pairs = (f"link add {it} up type veth peer name {it}p\nlink set {it}p up\n" for it in names)
    (host.folder / "devices").write_text("".join(pairs))
    host.sh("ip -batch devices")
    return names


def _add_ports(host: Host, names: list[str], port_type: str) -> float:
    """In one transaction. Returns the seconds that it took."""
    commands = (f" -- add-port br0 {it} -- set Interface {it} type={port_type}" for it in names)
    seconds = host.time(f"ovs-vsctl{''.join(commands)}", 4 * PATIENCE)
    if errors := host.sh("ovs-vsctl --bare --columns=error list Interface").strip():
        raise Failure(errors.splitlines()[0])
    return seconds


def fill_with_ports(host: Host, ports: int, port_type: str) -> None:
    """Adds idle ports, until there are that many with the pods'."""
    if names := _make_devices(host, "idle", ports - len(POD_DEVICES)):
        _add_ports(host, names, port_type)


@cache
def add_port(this: Round, switch: Daemon, ports: int) -> Cost:
    """To a bridge that has that many. The time is in milliseconds, and includes the client's."""
    with running(switch, this.pipeline) as [node]:
        host = node.host
        fill_with_ports(host, ports, switch.port_type)
        names, before = _make_devices(host, "new", TIMED_PORTS), host.memory()
        seconds = statistics.median(_add_ports(host, [name], switch.port_type) for name in names)
        return Cost(Sample(seconds * 1e3), Sample((host.memory() - before) / TIMED_PORTS / MIB))


def rate_among_ports(this: Round, switch: Vswitch, connections: int, ports: int) -> Sample:
    with running(switch, this.pipeline) as nodes:
        fill_with_ports(nodes[0].host, ports, switch.port_type)
        return rate_through(nodes, this.seconds, connections)


def idle_cpu(this: Round, switch: Daemon, ports: int) -> Sample:
    """Per cent of one core."""
    with running(switch, this.pipeline) as [node]:
        fill_with_ports(node.host, ports, switch.port_type)
        time.sleep(SETTLE)
        start, before = time.monotonic(), node.host.cpu_seconds()
        time.sleep(IDLE_SAMPLES * this.seconds)
        return Sample(100 * (node.host.cpu_seconds() - before) / (time.monotonic() - start))
