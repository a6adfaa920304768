"""The rate between two vhost-user ports. One dpdk-testpmd plays both virtual machines."""

from __future__ import annotations

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import dpdk
from lab import TRAFFIC_CPU, Failure, Host
from pipeline import POD_A_PORT, POD_B_PORT, Pipeline
from programs import TESTPMD, unpack_testpmd_and_ovs_dpdk
from row import Row, Target
from sample import Round, Sample
from switches import add_bridge, add_port, load_pipeline, set_options, start_vswitch
from synthetic import only_forwarding
from traffic import PCAP_HEADER, RECORD_HEADER, Traffic, between_pods, first_frame
from usage import Usage

PORTS = (POD_A_PORT, POD_B_PORT)
EAL = "--no-huge -m 512 --no-pci --no-shconf --no-telemetry"
# Both of its threads are on the traffic's processor. The first only sleeps.
CORES = f"--lcores 0@{TRAFFIC_CPU},1@{TRAFFIC_CPU}"
RING = 1024
WARM_UP_FRAMES = 500_000


@contextmanager
def _machines(host: Host, files: tuple[str, str]) -> Iterator[Host]:
    """Each machine's virtio-net is paired with a net_pcap, which has those arguments."""
    devices = (
        f"--vdev net_pcap{port},{arguments} --vdev "
        f"net_virtio_user{port},path={host.folder}/vm{port},server=1,queue_size={RING}"
        for port, arguments in zip(PORTS, files)
    )
    options = f"--total-num-mbufs 65536 --rxd {RING} --txd {RING} --no-flush-rx --stats-period 3600"
    with ExitStack() as cleanup:
        machines = Host("machines", cleanup)
        machines.spawn(f"{TESTPMD} {EAL} {CORES} {' '.join(devices)} -- {options}", TRAFFIC_CPU)
        yield machines
    for port in PORTS:
        (host.folder / f"vm{port}").unlink(missing_ok=True)


def _sent(host: Host) -> int:
    counters = host.sh("ovs-ofctl dump-ports br0")
    return sum(map(int, re.findall(r"tx pkts=(\d+)", counters)))


def _check_first_request(host: Host, traffic: Traffic) -> None:
    one, out = host.folder / "one.pcap", host.folder / "out.pcap"
    one.write_bytes(PCAP_HEADER + RECORD_HEADER + first_frame(traffic.requests))
    with _machines(host, (_endless(one), f"tx_pcap={out}")):
        host.wait_for(f"test $(stat -c %s {out}) -gt 1000")
    traffic.check(first_frame(out))


def _endless(pcap: Path) -> str:
    return f"rx_pcap={pcap},infinite_rx=1"


def _unsent_share(machines: Host) -> float:
    """Stops the machines. Returns the share of their frames for which the switch had made no room."""
    machines.sh(f"kill -INT {machines.pids[0]}")
    machines.wait_for("grep TX-dropped log")
    log = (machines.folder / "log").read_text()
    dropped, total = re.findall(r"TX-dropped: (\d+) +TX-total: (\d+)", log)[-1]
    return int(dropped) / int(total)


def _measure(host: Host, traffic: Traffic, seconds: float) -> Sample:
    warm = _sent(host) + WARM_UP_FRAMES
    with _machines(host, (_endless(traffic.requests), _endless(traffic.replies))) as machines:
        total = r"ovs-ofctl dump-ports br0 | grep -Po 'tx pkts=\K\d+' | paste -sd+"
        host.wait_for(f"test $(($({total}))) -gt {warm}")
        before, start, usage = _sent(host), time.monotonic(), Usage([host])
        time.sleep(seconds)
        rate = (_sent(host) - before) / (time.monotonic() - start)
        return usage.offered(rate / 1e6, _unsent_share(machines) > 0.05)


@cache
def _rates(this: Round, pipeline: Pipeline, connections: int, is_ours: bool) -> dict[str, Sample]:
    """Millions of frames delivered a second, in both directions together, for each setting."""
    traffic, rates = between_pods(pipeline, connections), {}
    with ExitStack() as cleanup:
        host = Host("hypervisor", cleanup)
        if is_ours:
            start_vswitch(host, (), main_cpu=TRAFFIC_CPU)
            add_bridge(host)
            load_pipeline(host, pipeline)
        else:
            dpdk.Daemon(host, pipeline)
        for port in PORTS:
            socket = f"options:vhost-server-path={host.folder}/vm{port}"
            add_port(
                host, "br0", f"vm{port}", f"type=dpdkvhostuserclient ofport_request={port} {socket}"
            )
        _check_first_request(host, traffic)
        for name, options in ({"vswitch": ()} if is_ours else dpdk.CACHES).items():
            if options:
                host.sh(f"ovs-vsctl {set_options(options)}; ovs-appctl revalidator/purge")
            rates[name] = _measure(host, traffic, this.seconds)
        tracked = int(host.sh("ovs-appctl dpctl/ct-get-nconns"))
        if pipeline.tracks_connections and tracked < connections:
            raise Failure(f"{tracked} of {connections} connections are tracked")
    return rates


def vhost_rows(connections: int) -> dict[str, Row]:
    def row(title: str, count: int, has_pipeline: bool, ratio: float) -> Row:
        def rate(this: Round, setting: str) -> Sample:
            pipeline = this.pipeline if has_pipeline else only_forwarding(this.pipeline)
            return _rates(this, pipeline, count, setting == "vswitch")[setting]

        ours = {"vswitch": partial(rate, setting="vswitch")}
        peers = {f"OVS-DPDK, {name}": partial(rate, setting=name) for name in dpdk.CACHES}
        return Row(
            title, "Mpps", {**ours}, {**peers}, Target(ratio), prepare=unpack_testpmd_and_ovs_dpdk
        )

    return {
        "vhost-10k": row(
            f"VM to VM, 64-byte UDP, connections: {connections:,}", connections, True, 2
        ),
        "vhost-1": row("VM to VM, 64-byte UDP, one flow, no conntrack", 1, False, 1.2),
    }
