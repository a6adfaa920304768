"""What two ports keep of their rate, and what memory it takes, while a third floods."""

from __future__ import annotations

import json
import re
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import NamedTuple

from lab import PATIENCE, Failure, Host
from row import Row, Target
from sample import Measure, Round, Sample
from switches import add_bridge, add_port, start_vswitch
from topology import MTU
from usage import Usage

# A firewall before a learning switch. New UDP that it does not know meets a rule that reads both
# ports, as a long list of policies would, so that each such frame misses the cache.
FLOWS = """
table=0,ip,actions=ct(table=1)
table=1,priority=3,ct_state=+est,actions=normal
table=1,priority=2,ct_state=+new,udp,tp_dst=5000,actions=ct(commit),normal
table=1,priority=2,ct_state=+new,tcp,actions=ct(commit),normal
table=1,priority=1,udp,actions=move:udp_src->reg0[0..15],move:udp_dst->reg0[16..31],normal
"""
ROLES = ("sender", "receiver", "flooder", "flooded")
LENGTH = 5  # Times the usual length of a sample, so that the tables fill.

# The bounds of docs/reference/limits.md, in MiB.
IDLE, CACHE, CONNECTIONS, FRAGMENTS, ADDRESSES = 64, 600, 480, 16, 2
FLOODS = {
    "headers": ("varied headers", CACHE),
    "syns": ("SYNs", CONNECTIONS),
    "fragments": ("fragments", FRAGMENTS),
    "macs": ("source addresses", CACHE + ADDRESSES),
}


class Outcome(NamedTuple):
    rate: Sample
    memory: Sample


def _wire(cleanup: ExitStack) -> Host:
    node = Host("node", cleanup)
    start_vswitch(node, ())
    add_bridge(node)
    for role in ROLES:
        node.connect(role, Host(role, cleanup), "eth0", MTU)
        add_port(node, "br0", role, "type=afxdp")
    (node.folder / "flows").write_text(FLOWS)
    node.sh("ovs-ofctl -O OpenFlow15 add-flows br0 flows")
    return node


def _peak_mebibytes(pid: int) -> float:
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(peak) / 1024


@cache
def beside(this: Round, flood: str, connections: int) -> Outcome:
    """One generator sends the load and the flood by turns, so their volumes are equal."""
    seconds = min(60, LENGTH * this.seconds)
    command = f"vswitch-load --flood {flood} --connections {connections} --seconds {seconds}"
    command += "".join(f" --{role}-netns {role}" for role in ROLES)
    for number, role in enumerate(ROLES[:2], 1):
        command += f" --{role}-interface eth0"
        command += f" --{role}-mac 02:00:00:00:00:0{number} --{role}-ip 10.0.0.{number}"
    with ExitStack() as cleanup:
        node = _wire(cleanup)
        usage = Usage([node])
        report = json.loads(node.sh(command, seconds + PATIENCE))
        saturated = report["offered_pps"] > 1.05 * report["delivered_pps"]
        rate = usage.offered(report["delivered_pps"] / 1e6, saturated)
        peak = _peak_mebibytes(node.pids[0])
    if report["wrong_pps"]:
        raise Failure(f"{report['wrong_pps']} frames a second arrived damaged")
    if report["flood_pps"] < 0.9 * report["offered_pps"]:
        raise Failure(f"the flood had only {report['flood_pps']} frames a second")
    return Outcome(rate, Sample(peak))


def flood_rows(connections: int) -> dict[str, Row]:
    def rate(flood: str) -> Measure:
        return lambda this: beside(this, flood, connections).rate

    def memory(flood: str) -> Measure:
        return lambda this: beside(this, flood, connections).memory

    rows = {}
    for flood, (what, bound) in FLOODS.items():
        rows[f"flood-{flood}"] = Row(
            f"Rate beside a flood of {what}",
            "Mpps",
            {"beside the flood": rate(flood)},
            {"beside ordinary traffic": rate("ordinary")},
            Target(0.8),
        )
        rows[f"flood-{flood}-memory"] = Row(
            f"Peak memory under a flood of {what}",
            "MiB",
            {"under the flood": memory(flood)},
            {"under ordinary traffic": memory("ordinary")},
            Target(value=IDLE + bound),
        )
    return rows
