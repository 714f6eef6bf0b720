"""What the terminal views share. A model's names are shown as plain text, never read as markup or escape codes."""

from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

from baton.base.dims import Size


def plain(text: object) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in str(text))


def table(names: Sequence[str], numbers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """Columns of names, which wrap rather than lose letters, and then columns of numbers."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for heading in names:
        result.add_column(heading, overflow="fold")
    for heading in numbers:
        result.add_column(heading, justify="right", overflow="fold")
    for row in rows:
        result.add_row(*(Text(plain(cell)) for cell in row))
    return result


def amount(value: Size, unit: str) -> str:
    """Such as `3.64 GFLOP`; for a symbolic size, its formula."""
    if not isinstance(value, int):
        return f"{value} {unit}"
    for prefix, scale in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if value >= 0.9995 * scale:
            return f"{value / scale:.3g} {prefix}{unit}"
    return f"{value} {unit}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{seconds * scale:.3g} {unit}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
