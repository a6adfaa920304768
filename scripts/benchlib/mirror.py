"""What it costs to mirror every connection into the kernel's table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from programs import build_sockets
from row import Row
from sample import Round, Sample
from shortcut import ON, exchanges
from switches import Switch

ALL = replace(ON, other_config=("kernel-conntrack-mirror-all=true",))


@cache
def _connect(this: Round, switch: Switch) -> Sample:
    return exchanges(this, switch, "crr")


def _rate(connections: Sample) -> Sample:
    return replace(connections, value=connections.value * 1e-3)


def _cost(connections: Sample) -> Sample:
    return Sample(1e4 * (connections.cpu or 0) / connections.value)


def mirror_rows() -> dict[str, Row]:
    def row(title: str, unit: str, derive: Callable[[Sample], Sample]) -> Row:
        return Row(
            title,
            unit,
            {"all mirrored": lambda this: derive(_connect(this, ALL))},
            {"by default": lambda this: derive(_connect(this, ON))},
            prepare=build_sockets,
        )

    return {
        "mirror-connect": row("New connections", "thousand/s", _rate),
        "mirror-cpu": row("The daemon's processor time for each", "us", _cost),
    }
