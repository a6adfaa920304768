"""Samples, judged against their targets, as tables and as JSON."""

from __future__ import annotations

import os
import platform
import re
import statistics
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from row import Row
from sample import Sample


def figure(value: float | None) -> str:
    """Three significant digits, and no exponent."""
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


@dataclass
class Samples:
    values: list[float] = field(default_factory=list)
    cpus: list[float] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    def add(self, sample: Sample) -> None:
        self.values.append(sample.value)
        if sample.cpu is not None:
            self.cpus.append(sample.cpu)
        if sample.remark and sample.remark not in self.remarks:
            self.remarks.append(sample.remark)

    @property
    def median(self) -> float | None:
        return statistics.median(self.values) if self.values else None

    @property
    def cpu(self) -> str:
        return f"{statistics.median(self.cpus):.0f}%" if self.cpus else ""

    def __str__(self) -> str:
        if not self.values:
            return "failed"
        text = f"{figure(self.median)} [{figure(min(self.values))}-{figure(max(self.values))}]"
        return f"{text}, {len(self.failures)} failed" if self.failures else text


class Result:
    """All rounds of one row."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.judged = next(iter(row.ours))
        self.samples = {name: Samples() for name in row.measures}

    def _best(self, names: Iterable[str]) -> tuple[float, str] | tuple[None, None]:
        medians = [(it, name) for name in names if (it := self.samples[name].median) is not None]
        best = min if self.row.lower_is_better else max
        return best(medians) if medians else (None, None)

    @property
    def peer(self) -> tuple[float, str] | tuple[None, None]:
        """The best one's median and name."""
        return self._best(self.row.peers)

    def ratio(self, name: str) -> float | None:
        own, peer = self.samples[name].median, self.peer[0]
        return own / peer if own is not None and peer else None

    @property
    def goal(self) -> float | None:
        """The value that meets the target, if there is one and it can be known."""
        target = self.row.target
        parts = (
            (target.ratio, self.peer[0]),
            (target.share_of_reference, self._best(self.row.references)[0]),
            (target.value, 1),
        )
        easiest = max if self.row.lower_is_better else min
        return easiest((part * base for part, base in parts if part and base), default=None)

    @property
    def met(self) -> bool | None:
        own, goal = self.samples[self.judged], self.goal
        if own.median is None or own.failures or goal is None:
            return None
        return own.median <= goal if self.row.lower_is_better else own.median >= goal

    @property
    def target(self) -> str:
        target = self.row.target
        parts = (
            target.ratio and f"{target.ratio:.3g}x",
            target.share_of_reference
            and f"{target.share_of_reference:.0%} of {', '.join(self.row.references)}",
            target.value and f"{target.value:g} {self.row.unit}",
        )
        text = " or ".join(part for part in parts if part)
        return text and f"{'at most' if self.row.lower_is_better else 'at least'} {text}"

    @property
    def verdict(self) -> str:
        return self.target and {True: "met", False: "missed", None: "not measured"}[self.met]

    def table(self) -> str:
        figures = f"{self.row.unit}, median [range]"
        cells = [(self.row.title, figures, "Ratio to peer", "Its CPU", "Remarks")]
        for name, it in self.samples.items():
            cells.append((name, str(it), figure(self.ratio(name)), it.cpu, "; ".join(it.remarks)))
        return _markdown(cells)

    def json(self) -> dict[str, object]:
        return {
            "title": self.row.title,
            "unit": self.row.unit,
            "judged": self.judged,
            "best_peer": self.peer[1],
            "target": self.target,
            "goal": self.goal,
            "met": self.met,
            "switches": {
                name: {"median": samples.median, "ratio": self.ratio(name), **vars(samples)}
                for name, samples in self.samples.items()
            },
        }


def summary(results: Iterable[Result]) -> str:
    cells = [("Measure", "vswitch", "Best peer", "Its figure", "Ratio", "Target", "Verdict")]
    for it in results:
        peer = it.peer[1]
        peers = (peer, str(it.samples[peer])) if peer else ("", "failed" * bool(it.row.peers))
        title, own = f"{it.row.title} ({it.row.unit})", str(it.samples[it.judged])
        cells.append((title, own, *peers, figure(it.ratio(it.judged)), it.target, it.verdict))
    return _markdown(cells)


def _markdown(cells: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*cells)]
    lines = [" | ".join(map(str.ljust, line, widths)) for line in cells]
    lines.insert(1, " | ".join("-" * width for width in widths))
    return "\n".join(f"| {line} |" for line in lines)


def describe_machine() -> dict[str, object]:
    processors = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", processors)
    version = subprocess.check_output(["ovs-vswitchd", "--version"], text=True)
    return {
        "cpu": model[1] if model else platform.machine(),
        "cpus": os.cpu_count(),
        "virtual": "hypervisor" in processors,
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)),
        "kernel": platform.release(),
        "ovs": version.splitlines()[0],
    }
