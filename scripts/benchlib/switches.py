"""The switches that are compared, and how each is set up on a node."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Protocol

from lab import SWITCH_CPU, TRAFFIC_CPU, Host
from pipeline import GATEWAY_PORT, POD_A_PORT, TUNNEL_PORT, Pipeline
from programs import FORWARDER
from topology import POD_DEVICES, UPLINK, Node, wire


class Switch(Hashable, Protocol):
    def install(self, node: Node) -> None:
        """Makes the node forward between its pods, and over its uplink if it has one."""


class Daemon(Switch, Protocol):
    """A switch that is managed with Open vSwitch's tools."""

    @property
    def port_type(self) -> str: ...


@dataclass(frozen=True)
class Vswitch:
    port_type: str = "system"
    other_config: tuple[str, ...] = ()
    br_phy: bool = False
    main_cpu: int = SWITCH_CPU  # For every thread but the poll thread.
    poll_cpu: int = SWITCH_CPU
    tunnel: str = "geneve"

    def install(self, node: Node) -> None:
        start_vswitch(node.host, self.other_config, self.main_cpu, self.poll_cpu)
        _add_bridges(node, self.port_type, self.br_phy, self.tunnel)


# For what is measured of the poll threads, on ports of the default type.
POLLING = Vswitch(other_config=("shortcut=false",))


@dataclass(frozen=True)
class OpenVswitch:
    port_type: str
    other_config: tuple[str, ...] = ()
    pod_offloads: bool = True

    def install(self, node: Node) -> None:
        if not self.pod_offloads:
            for pod in node.pods:
                pod.host.sh("ethtool -K eth0 tx off")
        # The main thread forwards for `system` ports, and a poll thread for `afxdp` ones.
        main_cpu = SWITCH_CPU if self.port_type == "system" else TRAFFIC_CPU
        start_ovs(node.host, "ovs-vswitchd", self.other_config, main_cpu)
        _add_bridges(node, self.port_type, br_phy=True)


@dataclass(frozen=True)
class KernelOpenVswitch:
    def install(self, node: Node) -> None:
        start_ovs(node.host, "ovs-vswitchd", (), SWITCH_CPU, flags="")
        _add_bridges(node, "system", br_phy=False, tunnel="vxlan", datapath="system")


@dataclass(frozen=True)
class BareForwarder:
    """The most that a switch could do with that kind of port."""

    kind: str

    def install(self, node: Node) -> None:
        node.host.spawn(f"{FORWARDER} {self.kind} {' '.join(POD_DEVICES)}", SWITCH_CPU)


@dataclass(frozen=True)
class LinuxBridge:
    """It runs no pipeline, and forwards on the sender's CPU."""

    def install(self, node: Node) -> None:
        pipeline, devices = node.pipeline, list(POD_DEVICES)
        if node.has_uplink:
            node.host.sh(f"""ip address add {pipeline.node} dev {UPLINK}
                ip link add tun0 up type vxlan id 1 remote {pipeline.remote_node} dstport 4789""")
            devices.append("tun0")
            for pod in node.pods:
                pod.host.sh(f"ip route add {pipeline.remote_pods} dev eth0")
                # Both nodes' pods have the same Ethernet addresses, and are now on one segment.
                octets = ":".join(f"{octet:02x}" for octet in pod.station.ip.packed)
                pod.host.sh(f"ip link set eth0 address 02:00:{octets}")
        node.host.sh("sysctl -qew net.bridge.bridge-nf-call-iptables=0")
        node.host.sh("ip link add name br0 up type bridge")
        for device in devices:
            node.host.sh(f"ip link set {device} master br0")


@contextmanager
def running(switch: Switch, pipeline: Pipeline, across_nodes: bool = False) -> Iterator[list[Node]]:
    """Fresh nodes, each with a fresh switch."""
    with ExitStack() as cleanup:
        nodes = wire(cleanup, pipeline, across_nodes)
        for node in nodes:
            switch.install(node)
        yield nodes


def start_vswitch(
    host: Host,
    other_config: tuple[str, ...],
    main_cpu: int = SWITCH_CPU,
    poll_cpu: int = SWITCH_CPU,
) -> None:
    host.spawn("vswitchd", main_cpu)
    _initialise(host, other_config, poll_cpu)


def start_ovs(
    host: Host,
    program: str,
    other_config: tuple[str, ...],
    main_cpu: int,
    flags: str = "--disable-system",
) -> None:
    host.sh("ovsdb-tool create conf.db")
    host.spawn("ovsdb-server conf.db --remote=punix:db.sock -vsyslog:off", TRAFFIC_CPU)
    _initialise(host, other_config, SWITCH_CPU)
    host.spawn(f"{program} --pidfile {flags} -vsyslog:off", main_cpu)


def set_options(other_config: tuple[str, ...]) -> str:
    """A command for ovs-vsctl."""
    return "set Open_vSwitch . " + " ".join(f"other_config:{option}" for option in other_config)


def _initialise(host: Host, other_config: tuple[str, ...], poll_cpu: int) -> None:
    options = set_options((f"pmd-cpu-mask={1 << poll_cpu:x}", *other_config))
    host.wait_for(f"ovs-vsctl --no-wait init -- {options}")


def add_bridge(host: Host, datapath: str = "netdev") -> None:
    host.sh(f"ovs-vsctl add-br br0 -- set Bridge br0 datapath_type={datapath} fail_mode=secure")


def load_pipeline(host: Host, pipeline: Pipeline) -> None:
    pipeline.write(host.folder)
    for kind in ("groups", "flows"):
        host.sh(f"ovs-ofctl -O OpenFlow15 add-{kind} br0 {kind}")


def _add_bridges(
    node: Node, port_type: str, br_phy: bool, tunnel: str = "geneve", datapath: str = "netdev"
) -> None:
    """The same commands set up vswitch and Open vSwitch."""
    host, pipeline = node.host, node.pipeline
    add_bridge(host, datapath)
    add_port(host, "br0", "gw0", f"type=internal ofport_request={GATEWAY_PORT}")
    for number, device in enumerate(POD_DEVICES, POD_A_PORT):
        add_port(host, "br0", device, f"type={port_type} ofport_request={number}")
    if node.has_uplink:
        if br_phy:
            host.sh("ovs-vsctl add-br br-phy -- set Bridge br-phy datapath_type=netdev")
            add_port(host, "br-phy", UPLINK, f"type={port_type}")
        owner = "br-phy" if br_phy else UPLINK
        host.sh(f"ip link set dev {owner} up; ip address add {pipeline.node} dev {owner}")
        options = f"options:remote_ip=flow options:key=flow ofport_request={TUNNEL_PORT}"
        add_port(host, "br0", "tun0", f"type={tunnel} {options}")
    load_pipeline(host, pipeline)


def add_port(host: Host, bridge: str, name: str, settings: str) -> None:
    host.sh(f"""ovs-vsctl add-port {bridge} {name} -- set Interface {name} {settings}
        test "$(ovs-vsctl get Interface {name} error)" = []""")
