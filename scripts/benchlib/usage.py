"""How busy the processors were during a measurement, and so what limited it."""

from __future__ import annotations

import os
import time
from collections.abc import Iterable
from pathlib import Path

from lab import TRAFFIC_CPU, Host
from sample import Sample

FULL = 90  # Per cent.


def _idle_seconds(cpu: int) -> float:
    lines = map(str.split, Path("/proc/stat").read_text().splitlines())
    _, _, _, _, idle, waiting, *_ = next(line for line in lines if line[0] == f"cpu{cpu}")
    return (int(idle) + int(waiting)) / os.sysconf("SC_CLK_TCK")


class Usage:
    """Starts to watch when it is made. The switches are the programs that `hosts` have spawned."""

    def __init__(self, hosts: Iterable[Host]) -> None:
        self.hosts = list(hosts)
        self.start = self._read()

    def _read(self) -> tuple[float, float, float]:
        switches = sum(host.cpu_seconds() for host in self.hosts)
        return time.monotonic(), switches, _idle_seconds(TRAFFIC_CPU)

    def _per_cent(self) -> tuple[float, float]:
        """Of one processor: what the switches used, and how busy the traffic's was."""
        elapsed, switches, idle = (now - then for now, then in zip(self._read(), self.start))
        return 100 * switches / elapsed, 100 * (1 - idle / elapsed)

    def offered(self, value: float, is_saturated: bool) -> Sample:
        """For a generator that never waits, and so knows whether the switch kept up."""
        remark = "" if is_saturated else "the generator was the limit"
        return Sample(value, remark, self._per_cent()[0])

    def exchanged(self, value: float) -> Sample:
        """For a sender that waits for answers."""
        switches, traffic = self._per_cent()
        if traffic >= FULL:
            return Sample(value, "the traffic's processor was the limit", switches)
        return Sample(value, "" if switches >= FULL else "waiting was the limit", switches)
