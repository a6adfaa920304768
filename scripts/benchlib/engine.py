"""The cost of a packet in vswitch's engine, with no kernel I/O."""

from __future__ import annotations

import json
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from lab import SWITCH_CPU, TRAFFIC_CPU, Failure, Host
from pipeline import POD_A_PORT, POD_B_PORT, Pipeline
from sample import Round, Sample
from traffic import Traffic, between_pods, to_service

PRIMING_PATIENCE = 180.0


@dataclass(frozen=True)
class Workload:
    connections: int
    service: bool = False
    cached: bool = True

    def prepare(self, pipeline: Pipeline) -> tuple[Pipeline, Traffic]:
        if self.service:
            return pipeline.without_hairpin(), to_service(pipeline, self.connections)
        return pipeline, between_pods(pipeline, self.connections)


def check_counts(pipeline: Pipeline, traffic: Traffic, delivered: float, tracked: int) -> None:
    if not 0.99 <= delivered <= 1.01:
        raise Failure(f"{delivered:.1%} of the packets came out")
    if pipeline.tracks_connections and tracked < traffic.connections:
        raise Failure(f"{tracked} of {traffic.connections} connections are tracked")


def _priming(traffic: Traffic) -> str:
    return f"--prime {POD_A_PORT}:{traffic.openings} --prime {POD_B_PORT}:{traffic.replies}"


@cache
def packet_cost(this: Round, workload: Workload, two_threads: bool = False) -> Sample:
    """Nanoseconds. A second thread takes the replies of other connections."""
    pipeline, traffic = workload.prepare(this.pipeline)
    cpus = f"{TRAFFIC_CPU},{SWITCH_CPU}" if two_threads else SWITCH_CPU
    command = f"taskset --cpu-list {cpus} vswitch-engine --flows flows --groups groups"
    command += f" --seconds {this.seconds} {_priming(traffic)}"
    command += f" --replay {POD_A_PORT}:{traffic.requests}"
    if two_threads:
        others = between_pods(pipeline, workload.connections, skipped=workload.connections)
        command += f" {_priming(others)} --replay {POD_B_PORT}:{others.replies}"
    command += "" if workload.cached else " --flow-limit 0"
    with ExitStack() as cleanup:
        host = Host("engine", cleanup)
        pipeline.write(host.folder)
        report = json.loads(host.sh(command, this.seconds + PRIMING_PATIENCE))
    first = report["first_out"]
    if not first or first["port"] != POD_B_PORT:
        raise Failure(f"the first frame did not go to pod b: {first}")
    traffic.check(bytes.fromhex(first["frame"]))
    check_counts(pipeline, traffic, report["delivered_share"], report["connections"])
    return Sample(report["ns_per_packet"], f"{report['passes_per_packet']:.1f} passes")
