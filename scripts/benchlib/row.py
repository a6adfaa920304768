"""A comparison, and what it aims for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

from sample import Measure

RATES = ("Mpps", "Gbit/s", "thousand/s")  # Every other unit is a cost.


@dataclass(frozen=True)
class Target:
    """It is met by reaching any one of its parts."""

    ratio: float | None = None  # To the best peer.
    share_of_reference: float | None = None
    value: float | None = None


@dataclass(frozen=True)
class Row:
    title: str
    unit: str
    ours: dict[str, Measure]  # The first is held to the target.
    peers: dict[str, Measure]  # Ratios are to the best of these.
    target: Target = Target()
    references: dict[str, Measure] = field(default_factory=dict)
    prepare: Callable[[], None] | None = None  # Runs once, while there is still a network.

    @property
    def measures(self) -> dict[str, Measure]:
        return {**self.ours, **self.peers, **self.references}

    @property
    def lower_is_better(self) -> bool:
        return self.unit not in RATES
