"""How near TCP comes to a rate limit, and what sampling costs."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from probes import packet_rate, stream_rate, tcp_stream
from row import Row, Target
from sample import Measure, Round, Sample
from switches import POLLING, Switch, Vswitch, running
from topology import POD_DEVICES, Node

SENDER, RECEIVER = POD_DEVICES
FRAME = 1514
PAYLOAD = 1448
ETHERNET_HEADER = 14
# A burst, and TCP's slow start, have passed by then.
WARM_UP_SECONDS = 1
# A policed stream comes in bursts that are 200 ms apart.
STREAM_SECONDS = 8


@dataclass(frozen=True)
class Configured:
    """A switch, after one more command of ovs-vsctl's."""

    switch: Switch
    command: str

    def install(self, node: Node) -> None:
        self.switch.install(node)
        node.host.sh(f"ovs-vsctl {self.command}")


def _limits(bits: int) -> dict[str, str]:
    """Commands that each allow `bits` a second of full frames, with half of that as a burst."""
    kilobits, kilopackets = bits // 1000, round(bits / 8 / FRAME / 1000)
    payload = bits // 8 * (FRAME - ETHERNET_HEADER) // FRAME
    police = f"set Interface {SENDER} ingress_policing"
    qos = f"set Port {RECEIVER} qos=@qos -- --id=@qos create QoS"
    return {
        "bits": f"{police}_rate={kilobits}",
        "packets": f"{police}_kpkts_rate={kilopackets}",
        "htb": f"{qos} type=linux-htb other_config:max-rate={bits}",
        "egress": f"{qos} type=egress-policer other_config:cir={payload} other_config:cbs={payload // 2}",
    }


def _miss(this: Round, switch: Switch, bits: int) -> Sample:
    """By how many per cent one stream's frames differ from `bits` a second."""
    with running(switch, this.pipeline) as nodes:
        received = stream_rate(nodes, STREAM_SECONDS, warm_up=WARM_UP_SECONDS)
    share = received.value * 1e9 * FRAME / PAYLOAD / bits
    return Sample(100 * abs(share - 1), "over" if share > 1 else "under")


def _limit_rows() -> dict[str, Row]:
    rows = {}
    for kilopackets in (10, 100):
        bits = kilopackets * 1000 * FRAME * 8
        for name, command in _limits(bits).items():
            switches = {"vswitch": Vswitch(), "vswitch afxdp": Vswitch("afxdp")}
            ours: dict[str, Measure] = {
                label: partial(_miss, switch=Configured(switch, command), bits=bits)
                for label, switch in switches.items()
            }
            title = f"TCP's distance from a limit of {bits / 1e6:.0f} Mbit/s: {name}"
            rows[f"limit-{name}-{kilopackets}k"] = Row(title, "%", ours, {}, Target(value=5))
    return rows


def _sampling_rows(connections: int) -> dict[str, Row]:
    def row(title: str, unit: str, probe: partial[Sample], switch: Switch) -> Row:
        export = "set Bridge br0 {}=@it -- --id=@it create {} targets=127.0.0.1 sampling=1000"
        ours: dict[str, Measure] = {
            table: partial(probe, switch=Configured(switch, export.format(table.lower(), table)))
            for table in ("sFlow", "IPFIX")
        }
        without: dict[str, Measure] = {"without": partial(probe, switch=switch)}
        return Row(f"Sampling 1 in 1,000: {title}", unit, ours, without, Target(0.95))

    rate, stream = partial(packet_rate, connections=connections), partial(tcp_stream)
    return {
        "sample-rate": row("64-byte UDP, afxdp ports", "Mpps", rate, Vswitch("afxdp")),
        "sample-tcp": row("one TCP stream", "Gbit/s", stream, Vswitch()),
        "sample-tcp-polled": row("one TCP stream, shortcut off", "Gbit/s", stream, POLLING),
    }


def service_rows(connections: int) -> dict[str, Row]:
    return {**_limit_rows(), **_sampling_rows(connections)}
