"""The HTML report of partitioning and calibration."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, cycle
from xml.etree.ElementTree import Element

import numpy as np

from baton.base import files
from baton.cli.report.html import table, tag, write_document
from baton.cli.report.overview import HOST, LayerRow, Overview
from baton.cli.report.terminal import count as counted
from baton.transforms.offload.calibration import Calibration, Statistics

Ranges = Mapping[str, tuple[float, float]]

_HOST_COLOUR = "#8a94a6"
# Okabe and Ito's, safe for the colour-blind.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9")
_ROW, _LANE = 22, 14  # Pixels. The first is the height of `.row` in page.css.
_BARS = 128


def write_page(
    path: files.PathLike,
    title: str,
    overview: Overview,
    calibration: Calibration | None = None,
    ranges: Ranges | None = None,
) -> None:
    backends = dict.fromkeys(part.backend for part in overview.parts if part.name)
    colours = {HOST: _HOST_COLOUR} | dict(zip(backends, cycle(_COLOURS)))
    sections = {"Graph": _graph(overview.layers, colours)}
    if calibration:
        sections = {"Histograms": list(_histograms(calibration, ranges or {}, overview, colours))} | sections
    if overview.host_table()[-1]:
        sections = {"Left on the host": [table(*overview.host_table())]} | sections
    if backends:
        sections = {"Subgraphs": [table(*overview.subgraph_table())]} | sections
    write_document(path, title, [tag("p", overview.headline())] if backends else [], sections)


def _graph(layers: Sequence[LayerRow], colours: Mapping[str, str]) -> list[Element]:
    """A row for each layer, beside tracks like those of a commit graph. So it stays legible at any size."""
    lanes = _lanes(layers)
    points = [(_LANE * lane + _LANE // 2, _ROW * row + _ROW // 2) for row, lane in enumerate(lanes)]
    edges, dots, rows = [], [], []
    for layer, (x, y) in zip(layers, points, strict=True):
        for left, top in (points[source] for source in layer.sources):
            edges.append(f"M{left} {top}V{y - _ROW}C{left} {y - _ROW // 2} {x} {y - _ROW // 2} {x} {y}")
        style = f"--colour: {colours[layer.backend]}"
        dots.append(tag("circle", cx=x, cy=y, r=5, style=style))
        cells = (layer.operator or "input", layer.name, layer.result, layer.subgraph or layer.reason)
        rows.append(tag("div", *(tag("span", cell, title=cell) for cell in cells), class_="row", style=style))
    width, height = _LANE * (max(lanes, default=0) + 2), _ROW * len(layers)
    tracks = tag("svg", tag("path", d="".join(edges)), *dots, width=width, height=height, aria_hidden="true")
    legend = (tag("span", name, style=f"--colour: {colour}") for name, colour in colours.items())
    return [tag("p", *legend, class_="legend"), tag("div", tracks, tag("div", *rows, class_="rows"), class_="graph")]


def _lanes(layers: Sequence[LayerRow]) -> list[int]:
    """A value holds the leftmost free lane until its last use."""
    last_use = {source: row for row, layer in enumerate(layers) for source in layer.sources}
    lanes: list[int] = []
    busy: set[int] = set()
    for row, layer in enumerate(layers):
        busy -= {lanes[source] for source in layer.sources if last_use[source] == row}
        lanes.append(next(lane for lane in count() if lane not in busy))
        if row in last_use:
            busy.add(lanes[row])
    return lanes


def _histograms(
    calibration: Calibration, ranges: Ranges, overview: Overview, colours: Mapping[str, str]
) -> Iterator[Element]:
    def cards(names: Iterable[tuple[str, str]], colour: str) -> Element:
        figures = (_histogram(role + name, calibration.tensors[name], ranges.get(name)) for role, name in names)
        return tag("div", *figures, class_="cards", style=f"--colour: {colour}")

    yield tag(
        "p",
        f"Over {counted(calibration.samples, 'sample')}. Counts are on a log scale, and the band is the chosen range.",
    )
    backends, rest = {part.name: part.backend for part in overview.parts}, dict.fromkeys(calibration.tensors, "")
    for name, boundary in calibration.subgraphs.items():
        crossing = [*(("in: ", x) for x in boundary.input_names), *(("out: ", x) for x in boundary.output_names)]
        for _, tensor in crossing:
            rest.pop(tensor, None)
        yield tag("h3", name)
        yield cards(crossing, colours[backends.get(name, HOST)])
    if rest:
        yield tag("h3", "Layers")
        yield cards(((role, name) for name, role in rest.items()), _COLOURS[0])


def _histogram(caption: str, statistics: Statistics, chosen: tuple[float, float] | None) -> Element:
    counts, edges = statistics.histogram()
    group = -(-len(counts) // _BARS)
    heights = np.log1p(np.add.reduceat(counts, np.arange(0, len(counts), group)))
    tops = 100 - 100 * heights / (heights.max() or 1)
    outline = "".join(f"V{top:.0f}H{min((i + 1) * group, len(counts))}" for i, top in enumerate(tops))
    chosen = chosen or (statistics.min, statistics.max)
    left, right = np.interp(chosen, edges, np.arange(len(edges)))
    band, bars = (
        tag("rect", x=f"{left:.1f}", width=f"{right - left:.1f}", height=100),
        tag("path", d=f"M0 100{outline}V100Z"),
    )
    plot = tag("svg", band, bars, viewBox=f"0 0 {len(counts)} 100", preserveAspectRatio="none", aria_hidden="true")
    middle = f"range {chosen[0]:.3g} to {chosen[1]:.3g}" if statistics.count else "never computed"
    axis = (tag("span", label) for label in (f"{statistics.min:.3g}", middle, f"{statistics.max:.3g}"))
    return tag("figure", tag("figcaption", caption), plot, tag("div", *axis, class_="axis"))
