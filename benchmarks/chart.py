"""Panels of grouped bars on one scale, as SVG that reads on a light or a dark page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

NAMES, PANEL, NOTES = 136, 378, 150  # Widths: of the groups' names, of a panel, and of the part of it kept for notes.
TOP, LINE, ROW, GAP = 134, 18, 14, 12  # Heights: of the headings, of a line of text, of a bar, and between groups.
GREY = "#7d8590"


@dataclass
class Series:
    name: str
    colour: str
    bars: dict[str, tuple[float, str]]  # For each group that it has, the ratio and a note.


@dataclass
class Panel:
    title: str
    series: list[Series]


def bar_chart(title: str, captions: Sequence[str], groups: Sequence[str], panels: Sequence[Panel]) -> str:
    """The panels side by side, each with a line at 1, and the captions below. The last group stands out."""
    pitch = ROW * max(len(panel.series) for panel in panels) + GAP
    tops = {group: TOP + pitch * number for number, group in enumerate(groups)}
    bottom = TOP + pitch * len(groups) - GAP / 2
    ratios = [ratio for panel in panels for series in panel.series for ratio, _ in series.bars.values()]
    unit = (PANEL - NOTES) / max([1, *ratios])
    width, height = NAMES + PANEL * len(panels), bottom + LINE * (len(captions) + 2)

    parts = [_text(8, 22, title, 15, bold=True)]
    for number, (group, top) in enumerate(reversed(tops.items())):
        if number % 2 == 0:
            parts.append(_box(0, top - GAP / 2, width, pitch, GREY, opacity=0.08 if number else 0.18))
        parts.append(_text(NAMES - 8, top + (pitch - GAP) / 2 + 4, group, bold=not number, anchor="end"))
    for number, panel in enumerate(panels):
        parts += _panel(panel, NAMES + PANEL * number, tops, bottom, unit)
    parts += [_text(8, bottom + LINE * number, caption, 12) for number, caption in enumerate(captions, 2)]
    size = f'width="{width}" height="{height:g}" viewBox="0 0 {width} {height:g}"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" fill="{GREY}">'
    return "\n".join([opening, *parts, "</svg>", ""])


def _panel(panel: Panel, left: float, tops: dict[str, int], bottom: float, unit: float) -> Iterator[str]:
    heading = TOP - 4 * LINE - 6
    yield _box(left, heading - 14, 1, bottom - heading + 14, GREY)
    yield _text(left + 8, heading, panel.title, 14, bold=True)
    yield _box(left + unit, TOP - GAP / 2, 1, bottom - TOP + GAP, GREY, opacity=0.5)
    yield _text(left + unit, bottom + LINE, "1x", 11, anchor="middle")
    for number, series in enumerate(panel.series):
        key = heading + LINE * (number + 1)
        yield _box(left + 8, key - 9, 11, 11, series.colour)
        yield _text(left + 25, key + 1, series.name)
        for group, (ratio, note) in series.bars.items():
            top = tops[group] + ROW * number
            yield _box(left, top + 1, unit * ratio, ROW - 2, series.colour)
            end = left + unit * max(ratio, 1)
            yield _text(end + 5, top + 11, f"{ratio:.2f}x", 11, bold=not number)
            yield _text(end + 52, top + 11, note, 11)


def _text(x: float, y: float, text: str, size: int = 13, *, bold: bool = False, anchor: str = "start") -> str:
    style = f'font-size="{size}" text-anchor="{anchor}"' + (' font-weight="bold"' if bold else "")
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'


def _box(x: float, y: float, width: float, height: float, colour: str, opacity: float = 1) -> str:
    place = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect {place} fill="{colour}" opacity="{opacity}"/>'
