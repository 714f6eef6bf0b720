"""A bar chart of speed ratios, as SVG that reads on a light or a dark page."""

import math
from collections.abc import Mapping
from html import escape

WIDTH, LEFT, RIGHT, TOP, ROW, BOTTOM = 720, 140, 50, 44, 24, 28
STYLE = "text{font:13px sans-serif;fill:#7d8590}.title{font-size:15px;font-weight:600}line{stroke:#7d8590}"


def bar_chart(title: str, ratios: Mapping[str, float]) -> str:
    """One bar for each ratio, with a line at 1. The last stands out."""
    height, most = TOP + ROW * len(ratios) + BOTTOM, math.ceil(2 * max(1, *ratios.values())) / 2

    def across(ratio: float) -> float:
        return round(LEFT + (WIDTH - LEFT - RIGHT) * ratio / most, 1)

    parts = [f"<style>{STYLE}</style>", f'<text class="title" x="8" y="22">{escape(title)}</text>']
    for number, (name, ratio) in enumerate(ratios.items()):
        top, colour = TOP + ROW * number, "#e8833a" if number == len(ratios) - 1 else "#3b82d6"
        parts += [
            f'<text x="{LEFT - 8}" y="{top + 14}" text-anchor="end">{escape(name)}</text>',
            f'<rect x="{LEFT}" y="{top}" width="{across(ratio) - LEFT:.1f}" height="{ROW - 6}" fill="{colour}"/>',
            f'<text x="{across(ratio) + 6}" y="{top + 14}">{ratio:.2f}</text>',
        ]
    parts += [
        f'<line x1="{across(1)}" x2="{across(1)}" y1="{TOP - 6}" y2="{height - BOTTOM + 2}" stroke-dasharray="4 3"/>',
        f'<text x="{across(1)}" y="{height - 10}" text-anchor="middle">as fast</text>',
    ]
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">'
    )
    return "\n".join([opening, *parts, "</svg>", ""])
