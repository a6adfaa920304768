"""Samples, summarised as a table and as JSON."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, field

from rows import Row


@dataclass
class Samples:
    values: list[float] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def median(self) -> float | None:
        return statistics.median(self.values) if self.values else None

    def __str__(self) -> str:
        if not self.values:
            return "failed"
        text = f"{self.median:.3g} [{min(self.values):.3g}-{max(self.values):.3g}]"
        return f"{text}, {len(self.failures)} failed" if self.failures else text


class Result:
    """All rounds of one row."""

    def __init__(self, row: Row) -> None:
        self.row = row
        self.samples = {name: Samples() for name in row.switches}

    def best_peer(self) -> str | None:
        medians = {name: median for name in self.row.peers if (median := self.samples[name].median)}
        best = min if self.row.lower_is_better else max
        return best(medians, key=lambda name: medians[name]) if medians else None

    def ratio(self, name: str) -> float | None:
        peer = self.best_peer()
        own, peers = self.samples[name].median, self.samples[peer].median if peer else None
        return own / peers if own is not None and peers else None

    def table(self) -> str:
        """In Markdown."""
        cells = [(self.row.title, f"{self.row.unit}, median [range]", "Ratio to best OVS")]
        for name, samples in self.samples.items():
            ratio = self.ratio(name)
            cells.append((name, str(samples), "" if ratio is None else f"{ratio:.2f}"))
        widths = [max(map(len, column)) for column in zip(*cells)]
        lines = [" | ".join(map(str.ljust, line, widths)) for line in cells]
        lines.insert(1, " | ".join("-" * width for width in widths))
        return "\n".join(f"| {line} |" for line in lines)

    def json(self) -> dict[str, object]:
        switches = {
            name: {"median": samples.median, "ratio": self.ratio(name), **vars(samples)}
            for name, samples in self.samples.items()
        }
        about = {"title": self.row.title, "unit": self.row.unit, "best_peer": self.best_peer()}
        return {**about, "switches": switches}
