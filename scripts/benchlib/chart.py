"""One SVG: for each row, how many times better than its peer vswitch is."""

from __future__ import annotations

import math
from collections.abc import Collection
from html import escape

from report import Result, figure

WIDTH, TOP, LINE = 1200, 84, 24
LABELS_END, PARITY, FIGURES_START = 380, 590, 800
DOUBLING = 46  # Pixels. The axis is logarithmic, so twice and half are equally long.
DOUBLINGS = 4
AHEAD, BEHIND = "#1f77b4", "#e0771b"


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x}" y="{y}" {style}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str) -> str:
    return f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{height}" fill="{colour}"/>'


def _place(result: Result, ratio: float) -> float:
    doublings = math.log2(max(ratio, 1e-9)) * (-1 if result.row.lower_is_better else 1)
    return PARITY + DOUBLING * max(-DOUBLINGS, min(DOUBLINGS, doublings))


def _line(result: Result, y: int) -> list[str]:
    parts = [_text(LABELS_END, y + 16, result.row.title, 'text-anchor="end"')]
    own, (peer, name) = result.samples[result.judged].median, result.peer
    if own is None or peer is None:
        return [*parts, _text(FIGURES_START, y + 16, "not measured")]
    end = _place(result, own / peer)
    colour = AHEAD if end >= PARITY else BEHIND
    parts.append(_box(min(end, PARITY), y + 5, max(abs(end - PARITY), 2), 14, colour))
    figures = f"{figure(own)} {result.row.unit} against {figure(peer)}, {name}"
    return [*parts, _text(FIGURES_START, y + 16, figures)]


def chart(results: Collection[Result], caption: str) -> str:
    bottom = TOP + LINE * len(results)
    title = "vswitch against each row's peer. Further right is better."
    parts = [
        _box(0, 0, WIDTH, bottom + 16, "white"),
        _text(16, 26, title, 'font-size="15" font-weight="bold"'),
        _text(16, 46, caption, 'fill="#555555"'),
    ]
    for step in range(-DOUBLINGS, DOUBLINGS + 1):
        x, label = PARITY + step * DOUBLING, f"1/{2**-step}" if step < 0 else f"{2**step}x"
        parts.append(_box(x - 0.5, TOP, 1, bottom - TOP, "#dddddd" if step else "#555555"))
        parts.append(_text(x, TOP - 8, label, 'text-anchor="middle"'))
    for place, result in enumerate(results):
        parts += _line(result, TOP + place * LINE)
    size = f'viewBox="0 0 {WIDTH} {bottom + 16}" font-family="sans-serif" font-size="12"'
    return "\n".join([f'<svg xmlns="http://www.w3.org/2000/svg" {size}>', *parts, "</svg>\n"])
