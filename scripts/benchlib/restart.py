"""How long traffic stops when the daemon is restarted, or taken over."""

from __future__ import annotations

import os
import re
import signal
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from control import fill_with_ports
from lab import PATIENCE, SWITCH_CPU, TRAFFIC_CPU, Failure, Host
from probes import PING_INTERVAL, offer_load
from row import Row, Target
from sample import Measure, Round, Sample
from switches import Vswitch, running
from synthetic import policy_flows
from topology import Node

TRANSFER = f"{sys.executable} -B {Path(__file__).resolve().with_name('transfer.py')}"
STEADY = 0.3  # Seconds of undisturbed traffic on either side of the restart.


class Gaps(NamedTuple):
    forwarding: Sample  # Seconds without an answer to a ping.
    transfer: Sample  # Seconds without data, which includes TCP's wait to retransmit.


def _holdings(host: Host) -> tuple[int, int]:
    """The numbers of flows and connections."""
    flows = host.sh("ovs-ofctl dump-aggregate br0").rpartition("flow_count=")[2]
    return int(flows), int(host.sh("ovs-appctl dpctl/ct-get-nconns"))


def _restart(host: Host) -> None:
    """As a service manager does it."""
    daemon = host.pids.pop()
    os.kill(daemon, signal.SIGTERM)
    end = os.waitid(os.P_PID, daemon, os.WEXITED | os.WNOWAIT)
    if not end or end.si_status:
        raise Failure("the daemon did not stop cleanly")
    host.spawn("vswitchd", SWITCH_CPU)


def _start_traffic(node: Node) -> None:
    (client, server), service = node.pods, node.pipeline.service
    server.host.spawn(f"{TRANSFER} send {service.target_port}", TRAFFIC_CPU)
    server.host.wait_for(f"ss --listening --tcp --numeric | grep :{service.target_port}")
    client.host.spawn(f"{TRANSFER} receive {service.ip} {service.port} >waited", TRAFFIC_CPU)
    client.host.wait_for("test -e started")
    pings = f"stdbuf -oL ping -n -D -i {PING_INTERVAL} {server.station.ip} >pings"
    client.host.spawn(pings, TRAFFIC_CPU)
    client.host.wait_for("grep -q time= pings")


@cache
def gaps(this: Round, switch: Vswitch, flows: int, connections: int) -> Gaps:
    with running(switch, this.pipeline.without_hairpin()) as [node]:
        host, client = node.host, node.pods[0].host
        (host.folder / "many").write_text(policy_flows(flows))
        host.sh("ovs-ofctl --bundle add-flows br0 many", 4 * PATIENCE)
        offer_load([node], f"--open --connections {connections}", 2 * PATIENCE)
        _start_traffic(node)
        before = _holdings(host)
        time.sleep(STEADY)
        _restart(host)
        # Asking sooner would take the processor from the daemon.
        time.sleep(1)
        host.wait_for("ovs-appctl version")
        time.sleep(STEADY)
        client.wait_for("touch stop; test -s waited")
        after = _holdings(host)
        if after[0] != before[0] or after[1] < 0.9 * connections:
            raise Failure(f"flows and connections were {before}, and are {after}")
        pings = (client.folder / "pings").read_text()
        answered = [float(it) for it in re.findall(r"^\[([\d.]+)\].* time=", pings, re.MULTILINE)]
        # If pings never came back, the silence lasts until now.
        silence = max(b - a for a, b in pairwise([*answered, time.time()]))
        return Gaps(Sample(silence), Sample(float((client.folder / "waited").read_text())))


def take_over(this: Round, ports: int, flows: int, connections: int) -> Sample:
    """The pause by the two daemons' own clocks, in ms. It fails if a ping is lost."""
    with running(Vswitch(main_cpu=TRAFFIC_CPU), this.pipeline.without_hairpin()) as [node]:
        host, (client, server) = node.host, node.pods
        fill_with_ports(host, ports, "system")
        (host.folder / "many").write_text(policy_flows(flows))
        host.sh("ovs-ofctl --bundle add-flows br0 many", 4 * PATIENCE)
        offer_load([node], f"--open --connections {connections}", 2 * PATIENCE)
        before = _holdings(host)
        # An IP option keeps these out of the shortcut.
        pings = f"ping -n -q -R -i 0.002 {server.station.ip} >pings"
        client.host.spawn(pings, TRAFFIC_CPU)
        host.spawn("vswitchd --take-over", TRAFFIC_CPU)
        host.sh("until [ $(grep -c 'is serving' log) = 2 ]; do sleep 0.5; done", 4 * PATIENCE)
        os.kill(client.host.pids[-1], signal.SIGINT)
        client.host.wait_for("grep -q received pings")
        sent, received = re.findall(r"(\d+) (?:packets t|r)", client.host.sh("cat pings"))
        after = _holdings(host)
        # The last ping may have been on its way.
        if int(sent) - int(received) > 1 or after[0] != before[0] or after[1] < 0.9 * connections:
            raise Failure(f"{received} of {sent} pings came back; {before} became {after}")
        return Sample(float(host.sh(r"grep -oP 'pause of \K[\d.]+' log")))


def restart_rows(size: Callable[[int], int]) -> dict[str, Row]:
    flows, connections = size(10_000), max(10_000, size(100_000))
    switches = {"vswitch afxdp": Vswitch("afxdp"), "vswitch default": Vswitch()}

    def row(what: str, pick: Callable[[Gaps], Sample]) -> Row:
        def measure(switch: Vswitch) -> Measure:
            return lambda this: pick(gaps(this, switch, flows, connections))

        title = f"Restart, {what}; flows: {flows:,}, connections: {connections:,}"
        ours = {name: measure(switch) for name, switch in switches.items()}
        return Row(title, "s", ours, {}, Target(value=1))

    ports, rules = max(3, size(250)), size(100_000)
    return {
        "take-over": Row(
            f"Take-over, pause; ports: {ports}, flows: {rules:,}, connections: {connections:,}",
            "ms",
            {"vswitch": partial(take_over, ports=ports, flows=rules, connections=connections)},
            {},
            Target(value=10),
        ),
        "restart": row("time without forwarding", lambda it: it.forwarding),
        "restart-tcp": row("stall of TCP through a Service", lambda it: it.transfer),
    }
