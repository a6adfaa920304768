"""The cost of a packet in OVS-DPDK, with no kernel I/O: net_pcap in, and net_null out."""

from __future__ import annotations

import itertools
import math
import re
import time
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from engine import Workload, check_counts
from lab import PATIENCE, SWITCH_CPU, TRAFFIC_CPU, Failure, Host
from pipeline import POD_A_PORT, POD_B_PORT, Pipeline
from programs import OVS_DPDK
from sample import Round, Sample
from switches import add_bridge, load_pipeline, set_options, start_ovs
from traffic import PCAP_HEADER, RECORD_HEADER, Traffic, first_frame

CACHES = {
    "defaults": ("emc-insert-inv-prob=100", "smc-enable=false"),
    "EMC off": ("emc-insert-inv-prob=0", "smc-enable=false"),
    "EMC off, SMC on": ("emc-insert-inv-prob=0", "smc-enable=true"),
}
NO_CACHE = {"flow-limit=0": ("flow-limit=0",)}
# Without --legacy-mem, OVS adds --in-memory, which needs huge pages.
EAL = "--no-huge --legacy-mem -m 1200 --no-pci --no-shconf --no-telemetry"
# net_pcap loops over frames that it holds in OVS's pool of 262,144 buffers. More than that are
# read from a file, long enough to outlast the frames that are lost while a port is being added.
LOOP_LIMIT, FILE_FRAMES = 200_000, 2_000_000
NULL = "net_null{},no-rx=1"
SETTLE = 0.2


class Daemon:
    def __init__(self, host: Host, pipeline: Pipeline) -> None:
        self.host, self.devices = host, itertools.count()
        # ovs-appctl finds the daemon by the name that it was started under.
        (host.folder / "ovs-vswitchd").symlink_to(OVS_DPDK)
        options = ("dpdk-init=true", f"dpdk-lcore-mask={1 << TRAFFIC_CPU}", f"dpdk-extra='{EAL}'")
        start_ovs(host, "./ovs-vswitchd", options, TRAFFIC_CPU)
        add_bridge(host)
        load_pipeline(host, pipeline)

    def attach(self, port: int, device: str) -> None:
        arguments = device.format(next(self.devices))
        self.host.sh(f"""ovs-vsctl --if-exists del-port p{port}
            ovs-vsctl add-port br0 p{port} -- set Interface p{port} type=dpdk \
                ofport_request={port} options:dpdk-devargs='"{arguments}"'
            test "$(ovs-vsctl get Interface p{port} error)" = []""")

    def play(self, port: int, pcap: Path, frames: int) -> None:
        if frames <= LOOP_LIMIT:
            self.attach(port, f"net_pcap{{}},rx_pcap={pcap},infinite_rx=1")
            return
        long = self.host.folder / pcap.name
        if not long.exists():
            records = pcap.read_bytes()[len(PCAP_HEADER) :]
            long.write_bytes(PCAP_HEADER + records * max(2, math.ceil(FILE_FRAMES / frames)))
        self.attach(port, f"net_pcap{{}},rx_pcap={long}")

    def sent(self, port: int) -> int:
        counters = self.host.sh(f"ovs-ofctl dump-ports br0 {port}")
        return int(re.findall(r"tx pkts=(\d+)", counters)[0])

    def pass_all(self, source: int, destination: int, pcap: Path, frames: int) -> None:
        self.attach(destination, NULL)
        self.play(source, pcap, frames)
        before, sent = -1, 0
        while before < sent < frames:
            time.sleep(SETTLE)
            before, sent = sent, self.sent(destination)
        if sent < frames:
            raise Failure(f"only {sent} of {frames} frames reached port {destination}")

    def establish(self, traffic: Traffic) -> None:
        self.pass_all(POD_A_PORT, POD_B_PORT, traffic.openings, traffic.connections)
        self.pass_all(POD_B_PORT, POD_A_PORT, traffic.replies, traffic.connections)

    def check_first_request(self, traffic: Traffic) -> None:
        one, out = self.host.folder / "one.pcap", self.host.folder / "out.pcap"
        one.write_bytes(PCAP_HEADER + RECORD_HEADER + first_frame(traffic.requests))
        self.attach(POD_B_PORT, f"net_pcap{{}},tx_pcap={out}")
        self.play(POD_A_PORT, one, 1)
        self.host.wait_for(f"test $(stat -c %s {out}) -gt 1000")
        self.attach(POD_B_PORT, NULL)
        traffic.check(first_frame(out))

    def measure(self, pipeline: Pipeline, traffic: Traffic, seconds: float) -> Sample:
        self.host.sh("ovs-appctl revalidator/purge")
        self.play(POD_A_PORT, traffic.requests, traffic.connections)
        time.sleep(SETTLE)
        report = self.host.sh(
            f"""ovs-appctl dpif-netdev/pmd-stats-clear; sleep {seconds}
            ovs-appctl dpif-netdev/pmd-perf-show -pmd {SWITCH_CPU}""",
            seconds + PATIENCE,
        )

        def figure(label: str) -> float:
            if found := re.search(rf"{label} *([\d.]+)", report):
                return float(found[1])
            raise Failure(f"OVS reports no '{label}': {report[-200:]}")

        packets = figure("Rx packets:")
        if not packets:
            raise Failure("the frames ran out before the measurement began")
        busy = figure("Measurement duration:") * figure(r"busy iterations: +\d+ +\(") / 100
        tracked = int(self.host.sh("ovs-appctl dpctl/ct-get-nconns"))
        check_counts(pipeline, traffic, figure("Tx packets:") / packets, tracked)
        remark = f"{figure('Datapath passes:') / packets:.1f} passes"
        remark += ", read from a file" if traffic.connections > LOOP_LIMIT else ""
        return Sample(busy * 1e9 / packets, remark)


@cache
def _costs(this: Round, workload: Workload) -> dict[str, Sample]:
    pipeline, traffic = workload.prepare(this.pipeline)
    costs = {}
    with ExitStack() as cleanup:
        daemon = Daemon(Host("dpdk", cleanup), pipeline)
        daemon.establish(traffic)
        daemon.check_first_request(traffic)
        for name, options in settings(workload).items():
            daemon.host.sh(f"ovs-vsctl {set_options(options)}")
            costs[name] = daemon.measure(pipeline, traffic, this.seconds)
    return costs


def settings(workload: Workload) -> dict[str, tuple[str, ...]]:
    return {**CACHES} if workload.cached else {**NO_CACHE}


def packet_cost(this: Round, workload: Workload, setting: str) -> Sample:
    """Nanoseconds that the poll thread is busy. One daemon serves for all the settings."""
    return _costs(this, workload)[setting]
