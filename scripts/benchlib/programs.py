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
TESTPMD = PEERS / "usr/bin/dpdk-testpmd"

PACKAGES = ("vswitchd", "vswitch-load", "vswitch-benches")
OVS_LIBRARIES = "eal ethdev mbuf mempool-ring meter net-null net-pcap vhost"
TESTPMD_LIBRARIES = """bitratestats bpf cmdline crypto-scheduler gro gso latencystats net-bnxt
    net-bond net-dpaa net-i40e net-ice net-ixgbe net-mlx5- net-virtio pdump"""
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


def _unpack(package: str, program: Path, libraries: str) -> None:
    """Installing these packages would replace the machine's ovs-vswitchd, or add a service."""
    packages = [f"librte-{name}{DPDK_ABI}" for name in libraries.split()]
    subprocess.run([PROJECT / "scripts/setup", *packages], check=True)
    if not program.exists():
        PEERS.mkdir(parents=True, exist_ok=True)
        script = "apt-get -qq download $0; dpkg --extract $0_*.deb .; rm $0_*.deb"
        subprocess.run(["sh", "-ec", script, package], cwd=PEERS, check=True)


def unpack_ovs_dpdk() -> None:
    _unpack("openvswitch-switch-dpdk", OVS_DPDK, OVS_LIBRARIES)


def unpack_testpmd_and_ovs_dpdk() -> None:
    _unpack("dpdk-dev", TESTPMD, TESTPMD_LIBRARIES)
    unpack_ovs_dpdk()
