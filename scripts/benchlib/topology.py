"""Nodes and their pods, wired but without a switch."""

from __future__ import annotations

from contextlib import ExitStack
from dataclasses import dataclass

from lab import Host
from pipeline import Pipeline, Station

POD_DEVICES = ("pod-a", "pod-b")
UPLINK = "eth0"
MTU = 1500
TUNNEL_OVERHEAD = 50


@dataclass(frozen=True)
class Pod:
    host: Host
    station: Station


@dataclass(frozen=True)
class Node:
    host: Host
    pipeline: Pipeline
    pods: list[Pod]
    has_uplink: bool


def wire(cleanup: ExitStack, pipeline: Pipeline, across_nodes: bool) -> list[Node]:
    """Traffic will go from the first pod of the first node to the last pod of the last."""
    pipelines = [pipeline, pipeline.mirrored()] if across_nodes else [pipeline]
    nodes = [_node(cleanup, f"node{n}", own, across_nodes) for n, own in enumerate(pipelines)]
    if across_nodes:
        nodes[0].host.connect(UPLINK, nodes[1].host, UPLINK, MTU)
    return nodes


def _node(cleanup: ExitStack, name: str, pipeline: Pipeline, has_uplink: bool) -> Node:
    node = Node(Host(name, cleanup), pipeline, [], has_uplink)
    gateway = pipeline.gateway
    for device, station in zip(POD_DEVICES, pipeline.pods):
        pod = Host(f"{name}-{device}", cleanup)
        node.host.connect(device, pod, "eth0", MTU - TUNNEL_OVERHEAD if has_uplink else MTU)
        pod.sh(f"""ip link set eth0 address {station.mac}
            ip address add {station.ip}/{pipeline.local_pods.prefixlen} dev eth0
            ip neighbour add {gateway.ip} lladdr {gateway.mac} dev eth0
            ip route add default via {gateway.ip}""")
        node.pods.append(Pod(pod, station))
    return node
