"""Builds or fetches the programs that a run needs. All of them stay under target/."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
TARGET = PROJECT / os.environ.get("CARGO_TARGET_DIR", "target")
PEERS = TARGET / "bench-peers"
FORWARDER = PEERS / "forwarder"
SOCKETS = PEERS / "sockets"
OVS_DPDK = PEERS / "usr/lib/openvswitch-switch-dpdk/ovs-vswitchd-dpdk"

PACKAGES = ("vswitchd", "vswitch-load", "vswitch-benches")
DPDK_LIBRARIES = ("eal", "ethdev", "mbuf", "mempool-ring", "meter", "net-null", "net-pcap", "vhost")
DPDK_ABI = 23  # Debian 12's.


def build_ours() -> Path:
    packages = [f"--package={name}" for name in PACKAGES]
    subprocess.run(["cargo", "build", "--release", "--locked", *packages], cwd=PROJECT, check=True)
    return TARGET / "release"


def _compile(program: Path, *libraries: str) -> None:
    """One that is up to date is kept, since a guest has no compiler."""
    source = Path(__file__).with_name(f"{program.name}.c")
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        PEERS.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-O2", "-Wall", source, "-o", program, *libraries], check=True)


def build_forwarder() -> None:
    _compile(FORWARDER, "-lxdp")


def build_sockets() -> None:
    _compile(SOCKETS)


def unpack_ovs_dpdk() -> None:
    """Installing the package would replace the machine's ovs-vswitchd."""
    libraries = [f"librte-{name}{DPDK_ABI}" for name in DPDK_LIBRARIES]
    subprocess.run([PROJECT / "scripts/setup", *libraries], check=True)
    if not OVS_DPDK.exists():
        PEERS.mkdir(parents=True, exist_ok=True)
        script = "apt-get -qq download $0; dpkg --extract $0_*.deb .; rm $0_*.deb"
        subprocess.run(["sh", "-ec", script, "openvswitch-switch-dpdk"], cwd=PEERS, check=True)
