"""What is measured, and on which switches. To add a comparison, add a row."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from probes import packet_rate, round_trip, tcp_stream
from switches import LinuxBridge, OpenVswitch, Switch, Vswitch
from topology import Node


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    probe: Callable[[list[Node], float], float]
    ours: dict[str, Switch]
    peers: dict[str, Switch]  # Ratios are to the best of these.
    references: dict[str, Switch] = field(default_factory=dict)
    across_nodes: bool = False
    lower_is_better: bool = False

    @property
    def switches(self) -> dict[str, Switch]:
        return {**self.ours, **self.peers, **self.references}


OURS: dict[str, Switch] = {"vswitch default": Vswitch(), "vswitch afxdp": Vswitch("afxdp")}
OVS_AFXDP = {"OVS afxdp": OpenVswitch("afxdp")}
OVS_TUNED = {
    "OVS afxdp, EMC off, SMC on": OpenVswitch("afxdp", ("emc-insert-inv-prob=0", "smc-enable=true"))
}
OVS_TSO = {"OVS system, TSO": OpenVswitch("system", ("userspace-tso-enable=true",))}


def _rate(connections: int) -> Row:
    title = f"64-byte UDP between pods, connections: {connections:,}"
    probe = partial(packet_rate, connections=connections)
    return Row(title, "Mpps", probe, OURS, peers={**OVS_AFXDP, **OVS_TUNED})


ROWS = {
    "rate-1": _rate(1),
    "rate-10k": _rate(10_000),
    "tcp": Row(
        "One TCP stream between pods",
        "Gbit/s",
        tcp_stream,
        OURS,
        peers={**OVS_TSO},
        references={"Linux bridge": LinuxBridge()},
    ),
    "tcp-tunnel": Row(
        "One TCP stream between nodes, over Geneve",
        "Gbit/s",
        tcp_stream,
        ours={"vswitch, host's UDP stack": Vswitch(), "vswitch, br-phy": Vswitch(br_phy=True)},
        peers={
            **OVS_TSO,
            "OVS system, pods' tx off": OpenVswitch("system", pod_offloads=False),
            "OVS afxdp, pods' tx off": OpenVswitch("afxdp", pod_offloads=False),
            # Both nodes share one CPU, where a thread that spins holds up the other.
            "OVS afxdp, pods' tx off, sleeping": OpenVswitch(
                "afxdp", ("pmd-maxsleep=50",), pod_offloads=False
            ),
        },
        references={"Linux bridge, kernel VXLAN": LinuxBridge()},
        across_nodes=True,
    ),
    "ping": Row(
        "Round trip between pods",
        "us",
        round_trip,
        OURS,
        peers={**OVS_AFXDP, **OVS_TSO},
        references={"Linux bridge": LinuxBridge()},
        lower_is_better=True,
    ),
}
