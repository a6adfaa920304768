"""What it costs to mirror every connection into the kernel's table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from programs import build_sockets
from row import Row
from sample import Round, Sample
from shortcut import ON, Exchanges, exchanges
from switches import Switch

ALL = replace(ON, other_config=("kernel-conntrack-mirror-all=true",))


@cache
def _connect(this: Round, switch: Switch) -> Exchanges:
    return exchanges(this, switch, "crr")


def mirror_rows() -> dict[str, Row]:
    def row(title: str, unit: str, value: Callable[[Round, Exchanges], float]) -> Row:
        return Row(
            title,
            unit,
            {"all mirrored": lambda this: Sample(value(this, _connect(this, ALL)))},
            {"by default": lambda this: Sample(value(this, _connect(this, ON)))},
            prepare=build_sockets,
        )

    return {
        "mirror-connect": row("New connections", "thousand/s", lambda _, it: it.figure * 1e-3),
        "mirror-cpu": row(
            "The daemon's processor time for each",
            "us",
            lambda this, it: 1e6 * it.cpu_seconds / (it.figure * this.seconds),
        ),
    }
