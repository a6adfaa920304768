"""What a measurement is given, and what it returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from pipeline import Pipeline


@dataclass(frozen=True)
class Round:
    """A measurement that serves several rows is cached by this, and so is made once a round."""

    number: int
    pipeline: Pipeline
    seconds: float


@dataclass(frozen=True)
class Sample:
    value: float
    remark: str = ""  # What a reader must know before trusting the value.
    cpu: float | None = None  # Per cent of one processor that the switch's programs used.


Measure = Callable[[Round], Sample]
