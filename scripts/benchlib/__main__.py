"""Measures vswitch beside Open vSwitch and the limits of the kernel.

Every sample gets fresh namespaces and a fresh switch, on CPU 1, with the traffic on CPU 0. Each
round visits every switch, so that a slow spell of the machine falls on all alike. The machine should
be otherwise idle. The JSON, and an SVG chart beside it, are written after each round. The exit status
is 1 if a measurement of vswitch could not be made; a missed target does not change it.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import subprocess
import sys
import time
from fnmatch import filter as matching
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from pathlib import Path
from typing import NoReturn

from chart import chart
from lab import SWITCH_CPU, TRAFFIC_CPU, Failure
from pipeline import Pipeline, Service, Station, number_ports
from programs import PROJECT, TARGET, build_ours
from report import Result, describe_machine, figure, summary
from rows import all_rows
from sample import Round


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    add, names = parser.add_argument, list(all_rows(1))
    add(
        "rows",
        nargs="*",
        metavar="ROW",
        help=f"names or patterns: {', '.join(names)} (default: all)",
    )
    add("--rounds", type=int, default=5, help="samples of each switch (default: %(default)s)")
    add("--seconds", type=float, default=1, help="of each sample, up to 60 (default: %(default)s)")
    add("--scale", type=float, default=1, help="shrinks every size, from 0.01 to 1 (default: 1)")
    add("--json", type=Path, default=TARGET / "bench.json", help="default: target/bench.json")
    add("--bin", type=Path, help="a folder of built programs (default: make a release build)")

    about = """Ports 1 to 4 are the tunnel, the gateway and two pods. Port names
        are numbered so: those that end in tun0 and gw0, then the others in order of appearance.
        The second node gets the same files, with local and remote addresses exchanged.
        Flows that use a meter are left out, for every switch."""
    add = parser.add_argument_group("pipeline", about).add_argument
    add("--flows", type=Path, default=PROJECT / "examples/node.flows", help="default: node.flows")
    add("--groups", type=Path, help="default: the .groups file beside the flows, if there is one")
    for flag, default in (
        ("--pod-a", "100.96.0.2,9a:1c:f6:e0:ef:d2"),
        ("--pod-b", "100.96.0.3,56:57:02:3a:33:b2"),
        ("--gateway", "100.96.0.1,62:71:14:27:89:7b"),
    ):
        add(flag, type=Station.parse, default=default, metavar="IP,MAC", help=f"default: {default}")
    add(
        "--service",
        type=Service.parse,
        default="10.96.0.10:80:8080",
        metavar="IP:PORT:TARGET_PORT",
        help="a TCP Service that pod b serves (default: %(default)s)",
    )
    add("--node", type=IPv4Interface, default="172.18.0.4/24", help="default: %(default)s")
    add("--remote-node", type=IPv4Address, default="172.18.0.5", help="default: %(default)s")
    add("--remote-pods", type=IPv4Network, default="100.96.1.0/24", help="default: %(default)s")

    options = parser.parse_args()
    if unknown := [pattern for pattern in options.rows if not matching(names, pattern)]:
        parser.error(f"no row is called {unknown[0]}; choose from {', '.join(names)}")
    options.rows = {name for pattern in options.rows or ["*"] for name in matching(names, pattern)}
    if not 0.01 <= options.scale <= 1:
        parser.error("--scale must be from 0.01 to 1")
    if options.rounds < 1 or not 0 < options.seconds <= 60:
        parser.error("--rounds must be at least 1, and --seconds above 0 and at most 60")
    if not {TRAFFIC_CPU, SWITCH_CPU} <= os.sched_getaffinity(0):
        parser.error(f"CPUs {TRAFFIC_CPU} and {SWITCH_CPU} are needed")
    return options


def read_pipeline(options: argparse.Namespace) -> Pipeline:
    groups = options.groups or options.flows.with_suffix(".groups")
    lines = number_ports(options.flows.read_text(encoding="utf-8-sig")).splitlines(keepends=True)
    unmetered = [line for line in lines if "meter:" not in line]
    if len(unmetered) < len(lines) and os.getpid() == 1:
        print(f"Flows left out for using a meter: {len(lines) - len(unmetered)}", file=sys.stderr)
    return Pipeline(
        flows="".join(unmetered),
        groups=groups.read_text(encoding="utf-8-sig") if options.groups or groups.exists() else "",
        pods=(options.pod_a, options.pod_b),
        gateway=options.gateway,
        service=options.service,
        node=options.node,
        remote_node=options.remote_node,
        remote_pods=options.remote_pods,
    )


def restart_in_private(programs: Path, report: Path) -> NoReturn:
    """Becomes process 1 of new namespaces, so that nothing outlives the run or touches the host."""
    (programs / "vswitchd").stat()
    report.parent.mkdir(parents=True, exist_ok=True)
    for path in (report, report.with_suffix(".svg")):
        path.touch()
    argv = [] if os.geteuid() == 0 else ["sudo", "--preserve-env=CARGO_TARGET_DIR"]
    argv += ["unshare", "--net", "--mount", "--pid", "--mount-proc", "--kill-child"]
    argv += [sys.executable, "-B", *sys.argv, f"--bin={programs.resolve()}", f"--json={report}"]
    os.execvp(argv[0], argv)


def run_round(this: Round, rounds: int, results: dict[str, Result]) -> None:
    for place, (row_name, result) in enumerate(results.items(), 1):
        measures = list(result.row.measures.items())
        for name, measure in measures if this.number % 2 else reversed(measures):
            start = time.monotonic()
            try:
                sample = measure(this)
                result.samples[name].add(sample)
                outcome = f"{figure(sample.value)} {result.row.unit}"
            except Failure as failure:
                result.samples[name].failures.append(str(failure))
                outcome = f"failed: {failure}"
            progress = f"[round {this.number}/{rounds}, row {place}/{len(results)}]"
            took = f"({time.monotonic() - start:.1f} s)"
            print(f"{progress} {row_name}, {name}: {outcome} {took}", file=sys.stderr)


def save(options: argparse.Namespace, rounds: int, results: dict[str, Result]) -> None:
    machine = describe_machine()
    report = {
        **machine,
        "flows": options.flows.name,
        "rounds": rounds,
        "seconds": options.seconds,
        "scale": options.scale,
        "rows": {name: result.json() for name, result in results.items()},
    }
    options.json.write_text(json.dumps(report, indent=2) + "\n")
    caption = (
        f"{options.flows.name}, medians of {rounds} rounds; {machine['cpu']}; {machine['ovs']}"
    )
    options.json.with_suffix(".svg").write_text(chart(results.values(), caption), encoding="utf-8")


def main() -> int:
    options = parse_options()
    pipeline = read_pipeline(options)
    rows = {name: row for name, row in all_rows(options.scale).items() if name in options.rows}
    if os.getpid() != 1:
        for prepare in {row.prepare for row in rows.values() if row.prepare}:
            prepare()
        restart_in_private(options.bin or build_ours(), options.json)
    # Process 1 gets no signal that it has no handler for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    os.environ["PATH"] = f"{options.bin}:{os.environ['PATH']}"
    os.sched_setaffinity(0, {TRAFFIC_CPU})
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)
    subprocess.run(["mount", "-t", "bpf", "none", "/sys/fs/bpf"], check=True)

    results = {name: Result(row) for name, row in rows.items()}
    for number in range(1, options.rounds + 1):
        run_round(Round(number, pipeline, options.seconds), options.rounds, results)
        save(options, number, results)
    print(*(result.table() for result in results.values()), summary(results.values()), sep="\n\n")
    return any(it.samples[name].failures for it in results.values() for name in it.row.ours)


if __name__ == "__main__":
    try:
        sys.exit(int(main()))
    except (OSError, UnicodeError, subprocess.CalledProcessError) as error:
        sys.exit(f"bench: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
