"""Runs Ryu's OpenFlow 1.3 switch tester, as os-ken has it, without the cases that measure rates.

The tester and the target are two dummy bridges of one vswitchd. Run it in a network namespace of its
own, with VSWITCH_BIN. The exit status is 1 if a case fails that is not a known difference.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

CASES = 940
# What the tester expects wrongly, or otherwise than OVS. docs/reference/compatibility.md has the reasons.
KNOWN_DIFFERENCES = [
    r"17_PUSH_VLAN \(multiple\)",
    r"19_PUSH_MPLS ethernet/(ipv6|arp)",
    r"set_field: 10_IP_PROTO",
    r"set_field: 1[78]_SCTP",
    r"ICMPV4_\w+ ethernet/mpls/",
]
# The tester would wait a second before it reads each table's counters.
TESTER = """
import sys
from os_ken.cmd import manager
from os_ken.tests.switch import tester
tester.INTERVAL = 0.02
manager.main(sys.argv[1:] + [tester.__name__])
"""
LINKS = (1, 2, 3)


def copy_cases(folder: Path) -> None:
    source = Path(str(files("os_ken") / "tests/switch/of13"))
    for path in source.rglob("*.json"):
        title, *cases = json.loads(path.read_text())
        kept = [
            case
            for case in cases
            if not any(isinstance(test["ingress"], dict) for test in case["tests"])
        ]
        if kept:
            name = "_".join(path.relative_to(source).parts)
            (folder / name).write_text(json.dumps([title, *kept]))


def add_bridges() -> None:
    """A third bridge joins the two, and ends each packet's pass there as a cable would."""
    command = "ovs-vsctl --retry --timeout=60 add-br wire -- set bridge wire datapath_type=dummy fail_mode=secure"
    flows = ""
    for datapath, bridge in ((1, "target"), (2, "tester")):
        command += f" -- add-br {bridge} -- --id=@{bridge} create controller"
        command += ' target="tcp:127.0.0.1:6653" max_backoff=1000 inactivity_probe=0'
        command += (
            f" -- set bridge {bridge} datapath_type=dummy fail_mode=secure protocols=OpenFlow13"
        )
        command += f" other_config:datapath-id={datapath:016x} controller=@{bridge}"
        for link in LINKS:
            port, here, there = f"{bridge}{link}", 10 * datapath + link, 10 * (3 - datapath) + link
            for owner, name, peer, number in (
                (bridge, port, f"to-{port}", link),
                ("wire", f"to-{port}", port, here),
            ):
                command += f" -- add-port {owner} {name} -- set interface {name} type=patch"
                command += f" options:peer={peer} ofport_request={number}"
            flows += f"in_port={here},actions=check_pkt_larger(1)->reg0[0],output:{there}\n"
    subprocess.run(command.split(), check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["ovs-ofctl", "add-flows", "wire", "-"], input=flows, text=True, check=True)


def run_tester(folder: str) -> str:
    """Returns its log."""
    copy_cases(Path(folder))
    options = [
        "--ofp-listen-host=127.0.0.1",
        "--ofp-tcp-listen-port=6653",
        f"--test-switch-dir={folder}/",
    ]
    command = [sys.executable, "-c", TESTER, *options]
    return subprocess.run(
        command, stderr=subprocess.PIPE, text=True, timeout=900, check=False
    ).stderr


def read_results(log: str) -> list[tuple[str, bool]]:
    results, title = [], ""
    for line in log.partition("--- Test start ---")[2].partition("Test end")[0].splitlines():
        if case := re.fullmatch(r" {4}(\S.*?) +(OK|ERROR)", line):
            results.append((f"{title} {case[1]}", case[2] == "OK"))
        elif not line.startswith(" "):
            title = line
    return results


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with tempfile.TemporaryDirectory() as rundir, tempfile.TemporaryDirectory() as cases:
        os.environ["OVS_RUNDIR"] = rundir
        daemon = [
            f"{os.environ['VSWITCH_BIN']}/vswitchd",
            "--enable-dummy",
            "--db",
            f"{rundir}/conf.db",
        ]
        with subprocess.Popen(daemon, stderr=subprocess.DEVNULL) as switch:
            try:
                add_bridges()
                log = run_tester(cases)
            finally:
                switch.kill()
    results = read_results(log)
    if len(results) != CASES:
        sys.exit(f"{log[-3000:]}\nThe tester ran {len(results)} of {CASES} cases.")
    failed = [case for case, has_passed in results if not has_passed]
    print(f"{CASES - len(failed)} of {CASES} passed")
    if new := [
        case for case in failed if not any(re.search(known, case) for known in KNOWN_DIFFERENCES)
    ]:
        sys.exit("These should pass:\n" + "\n".join(new))


if __name__ == "__main__":
    main()
