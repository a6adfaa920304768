"""Network namespaces and processes that last for one measurement."""

from __future__ import annotations

import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

TRAFFIC_CPU = 0
SWITCH_CPU = 1
PATIENCE = 30.0  # Seconds that any step of a set-up may take.


class Failure(Exception):
    """A measurement could not be made."""


class Host:
    """A network namespace, and a folder that is the run directory of any switch in it."""

    def __init__(self, name: str, cleanup: ExitStack) -> None:
        self.name = name
        self.cleanup = cleanup
        self.pids: list[int] = []
        self.folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(dir="/run")))
        folders = {f"OVS_{kind}DIR": str(self.folder) for kind in ("RUN", "DB", "LOG", "SYSCONF")}
        self.env = {**os.environ, **folders, "LC_ALL": "C"}
        subprocess.run(["ip", "netns", "add", name], check=True)
        cleanup.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        self.sh("sysctl -qw net.ipv6.conf.default.disable_ipv6=1; ip link set lo up")

    def _argv(self, script: str, cpu: int) -> list[str]:
        enter = ["nsenter", f"--net=/run/netns/{self.name}", "taskset", "--cpu-list", str(cpu)]
        return [*enter, "sh", "-ec", script]

    def sh(self, script: str, patience: float = PATIENCE) -> str:
        """Runs a script on the traffic's CPU, and returns its output."""
        argv = ["timeout", "--verbose", "--signal=KILL", str(patience)]
        argv += self._argv(script, TRAFFIC_CPU)
        done = subprocess.run(
            argv, cwd=self.folder, env=self.env, capture_output=True, text=True, check=False
        )
        if done.returncode:
            raise Failure(f"{script.split()[0]}: {(done.stderr or done.stdout).strip()[-300:]}")
        return done.stdout

    def wait_for(self, script: str) -> None:
        """Runs a script until it succeeds."""
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                self.sh(script)
                return
            except Failure as failure:
                if time.monotonic() > deadline:
                    log = (self.folder / "log").read_text(errors="replace")[-300:]
                    raise Failure(f"{failure} {log}") from None
                time.sleep(0.02)

    def spawn(self, command: str, cpu: int) -> None:
        """Starts a program, which runs until the measurement ends."""
        with (self.folder / "log").open("a") as log:
            argv = self._argv(f"exec {command}", cpu)
            process = subprocess.Popen(argv, cwd=self.folder, env=self.env, stdout=log, stderr=log)
        self.pids.append(process.pid)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)

    def time(self, script: str, patience: float = PATIENCE) -> float:
        """The seconds that a script takes."""
        start = time.monotonic()
        self.sh(script, patience)
        return time.monotonic() - start

    def memory(self) -> int:
        """The resident bytes of the programs that were spawned."""
        pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in self.pids)
        return pages * os.sysconf("SC_PAGE_SIZE")

    def cpu_seconds(self) -> float:
        """What they have used so far, by the clocks that clock_getcpuclockid(3) would name."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids)

    def connect(self, device: str, peer: Host, peer_device: str, mtu: int) -> None:
        """Joins two hosts with a veth pair."""
        far_end = f"name {peer_device} mtu {mtu} netns {peer.name}"
        self.sh(f"ip link add name {device} up mtu {mtu} type veth peer {far_end}")
        peer.sh(f"ip link set dev {peer_device} up")
