"""The flows under test, and the addresses that they expect."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path

TUNNEL_PORT, GATEWAY_PORT, POD_A_PORT, POD_B_PORT = 1, 2, 3, 4
PORT_NAME = re.compile(
    r'(?:(?<=in_port=)|(?<=output:))(?:"([^"]+)"|(?!x*reg\d|in_port|local)([a-z][\w-]*))'
)
ADDRESS = re.compile(r"\b(\d+\.\d+\.\d+\.\d+|0x[0-9a-f]{7,8})\b")


@dataclass(frozen=True)
class Station:
    ip: IPv4Address
    mac: str

    @classmethod
    def parse(cls, text: str) -> Station:
        ip, mac = text.lower().split(",")
        if not re.fullmatch(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", mac):
            raise ValueError(f"{mac} is not an Ethernet address")
        return cls(IPv4Address(ip), mac)


@dataclass(frozen=True)
class Service:
    """A TCP Service that pod b serves."""

    ip: IPv4Address
    port: int
    target_port: int

    @classmethod
    def parse(cls, text: str) -> Service:
        ip, *ports = text.split(":")
        port, target_port = map(int, ports)
        if not (0 < port < 65536 and 0 < target_port < 65536):
            raise ValueError("ports go from 1 to 65535")
        return cls(IPv4Address(ip), port, target_port)


@dataclass(frozen=True)
class Pipeline:
    """What one node runs."""

    flows: str
    groups: str
    pods: tuple[Station, Station]
    gateway: Station
    service: Service
    node: IPv4Interface
    remote_node: IPv4Address
    remote_pods: IPv4Network

    @property
    def local_pods(self) -> IPv4Network:
        return IPv4Network((self.gateway.ip, self.remote_pods.prefixlen), strict=False)

    @property
    def tracks_connections(self) -> bool:
        return "ct(commit" in self.flows + self.groups

    def write(self, folder: Path) -> None:
        (folder / "flows").write_text(self.flows, encoding="utf-8")
        (folder / "groups").write_text(self.groups, encoding="utf-8")

    def without_hairpin(self) -> Pipeline:
        """Pod a is no longer an endpoint, so that all that it sends to the Service goes to pod b."""
        to_self = (
            rf", *bucket=(?:(?!bucket=).)*dst={re.escape(str(self.pods[0].ip))}:.*?(?=, *bucket=|$)"
        )
        return replace(self, groups=re.sub(to_self, "", self.groups, flags=re.MULTILINE))

    def mirrored(self) -> Pipeline:
        """The same pipeline for the remote node: local and remote addresses change places."""

        def station(local: Station) -> Station:
            return replace(local, ip=self._opposite(local.ip))

        return Pipeline(
            flows=ADDRESS.sub(self._opposite_text, self.flows),
            groups=ADDRESS.sub(self._opposite_text, self.groups),
            pods=(station(self.pods[0]), station(self.pods[1])),
            gateway=station(self.gateway),
            service=self.service,
            node=IPv4Interface((self.remote_node, self.node.network.prefixlen)),
            remote_node=self.node.ip,
            remote_pods=self.local_pods,
        )

    def _opposite(self, address: IPv4Address) -> IPv4Address:
        if address in self.local_pods or address in self.remote_pods:
            return IPv4Address(int(address) ^ int(self.local_pods[0]) ^ int(self.remote_pods[0]))
        nodes = {self.node.ip: self.remote_node, self.remote_node: self.node.ip}
        return nodes.get(address, address)

    def _opposite_text(self, found: re.Match[str]) -> str:
        if found[0].startswith("0x"):
            return hex(int(self._opposite(IPv4Address(int(found[0], 16)))))
        return str(self._opposite(IPv4Address(found[0])))


def number_ports(flows: str) -> str:
    """Replaces port names: tun0, gw0, then pods in order of appearance."""
    pods: list[str] = []

    def number(found: re.Match[str]) -> str:
        name = found[1] or found[2]
        if name.endswith("tun0"):
            return str(TUNNEL_PORT)
        if name.endswith("gw0"):
            return str(GATEWAY_PORT)
        if name not in pods:
            pods.append(name)
        return str(POD_A_PORT + pods.index(name))

    return PORT_NAME.sub(number, flows)
