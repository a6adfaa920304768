"""Measures vswitch beside Open vSwitch and the Linux bridge.

Every sample gets fresh namespaces and a fresh switch, on CPU 1, with the traffic on CPU 0. Each
round visits every switch, so that a slow spell of the machine falls on all alike. The machine should
be otherwise idle. The exit status is 1 if vswitch failed any measurement.
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import subprocess
import sys
from contextlib import ExitStack
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path
from typing import NoReturn

from lab import SWITCH_CPU, TRAFFIC_CPU, Failure
from pipeline import Pipeline, Station, number_ports
from report import Result
from rows import ROWS, Row
from switches import Switch
from topology import wire

PROJECT = Path(__file__).resolve().parents[2]
TARGET = PROJECT / os.environ.get("CARGO_TARGET_DIR", "target")
PACKAGES = ("vswitchd", "vswitch-load")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    add("--rounds", type=int, default=5, help="samples of each switch (default: %(default)s)")
    add("--seconds", type=float, default=2, help="of each sample, up to 60 (default: %(default)s)")
    add("--json", type=Path, default=TARGET / "bench.json", help="default: target/bench.json")
    add("--bin", type=Path, help="a folder of built programs (default: make a release build)")

    about = """Ports 1 to 4 are the tunnel, the gateway and two pods. Quoted port names in a dump
        are numbered so: those that end in tun0 and gw0, then the others in order of appearance.
        The second node gets the same files, with local and remote addresses exchanged."""
    add = parser.add_argument_group("pipeline", about).add_argument
    add("--flows", type=Path, default=PROJECT / "examples/node.flows", help="default: node.flows")
    add("--groups", type=Path, help="default: the .groups file beside the flows, if there is one")
    for flag, default in (
        ("--pod-a", "100.96.0.2,9a:1c:f6:e0:ef:d2"),
        ("--pod-b", "100.96.0.3,56:57:02:3a:33:b2"),
        ("--gateway", "100.96.0.1,62:71:14:27:89:7b"),
    ):
        add(flag, type=Station.parse, default=default, metavar="IP,MAC", help=f"default: {default}")
    add("--node", type=IPv4Interface, default="172.18.0.4/24", help="default: %(default)s")
    add("--remote-node", type=IPv4Address, default="172.18.0.5", help="default: %(default)s")
    add("--remote-pods", type=IPv4Network, default="100.96.1.0/24", help="default: %(default)s")

    options = parser.parse_args()
    if unknown := set(options.rows) - set(ROWS):
        parser.error(f"no row is called {min(unknown)}; choose from {', '.join(ROWS)}")
    if options.rounds < 1 or not 0 < options.seconds <= 60:
        parser.error("--rounds must be at least 1, and --seconds above 0 and at most 60")
    if not {TRAFFIC_CPU, SWITCH_CPU} <= os.sched_getaffinity(0):
        parser.error(f"CPUs {TRAFFIC_CPU} and {SWITCH_CPU} are needed")
    return options


def read_pipeline(options: argparse.Namespace) -> Pipeline:
    groups = options.groups or options.flows.with_suffix(".groups")
    return Pipeline(
        flows=number_ports(options.flows.read_text(encoding="utf-8-sig")),
        groups=groups.read_text(encoding="utf-8-sig") if options.groups or groups.exists() else "",
        pods=(options.pod_a, options.pod_b),
        gateway=options.gateway,
        node=options.node,
        remote_node=options.remote_node,
        remote_pods=options.remote_pods,
    )


def build() -> Path:
    packages = [f"--package={name}" for name in PACKAGES]
    subprocess.run(["cargo", "build", "--release", "--locked", *packages], cwd=PROJECT, check=True)
    return TARGET / "release"


def restart_in_private(programs: Path, report: Path) -> NoReturn:
    """Becomes process 1 of new namespaces, so that nothing outlives the run or touches the host."""
    for name in PACKAGES:
        (programs / name).stat()
    report.parent.mkdir(parents=True, exist_ok=True)
    report.touch()
    argv = [] if os.geteuid() == 0 else ["sudo"]
    argv += ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    argv += [sys.executable, "-B", *sys.argv, f"--bin={programs.resolve()}", f"--json={report}"]
    os.execvp(argv[0], argv)


def measure(row: Row, switch: Switch, pipeline: Pipeline, seconds: float) -> float:
    with ExitStack() as cleanup:
        nodes = wire(cleanup, pipeline, row.across_nodes)
        for node in nodes:
            switch.install(node)
        return row.probe(nodes, seconds)


def run_rounds(options: argparse.Namespace, pipeline: Pipeline) -> dict[str, Result]:
    results = {name: Result(ROWS[name]) for name in options.rows or ROWS}
    for number in range(options.rounds):
        for row_name, result in results.items():
            switches = list(result.row.switches.items())
            for name, switch in reversed(switches) if number % 2 else switches:
                samples = result.samples[name]
                try:
                    samples.values.append(measure(result.row, switch, pipeline, options.seconds))
                    outcome = f"{samples.values[-1]:.3g} {result.row.unit}"
                except Failure as failure:
                    samples.failures.append(str(failure))
                    outcome = f"failed: {failure}"
                progress = f"[{number + 1}/{options.rounds}] {row_name}, {name}: {outcome}"
                print(progress, file=sys.stderr)
    return results


def write_json(options: argparse.Namespace, results: dict[str, Result]) -> None:
    report = {
        "kernel": platform.release(),
        "ovs": subprocess.check_output(["ovs-vswitchd", "--version"], text=True).splitlines()[0],
        "flows": options.flows.name,
        "rounds": options.rounds,
        "seconds": options.seconds,
        "rows": {name: result.json() for name, result in results.items()},
    }
    options.json.write_text(json.dumps(report, indent=2) + "\n")


def main() -> int:
    options = parse_options()
    pipeline = read_pipeline(options)
    if os.getpid() != 1:
        restart_in_private(options.bin or build(), options.json)
    os.environ["PATH"] = f"{options.bin}:{os.environ['PATH']}"
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    subprocess.run(["mount", "-t", "bpf", "none", "/sys/fs/bpf"], check=True)

    results = run_rounds(options, pipeline)
    print("\n\n".join(result.table() for result in results.values()))
    write_json(options, results)
    return any(it.samples[name].failures for it in results.values() for name in it.row.ours)


if __name__ == "__main__":
    try:
        sys.exit(int(main()))
    except (OSError, UnicodeError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
