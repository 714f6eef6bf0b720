"""Keeping Python's cycle collector out of the way."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_THRESHOLD = 20_000  # New objects between two searches.


@contextmanager
def collecting_rarely() -> Iterator[None]:
    """A graph's nodes live long, and by default a quarter of a large compile goes on searching them for cycles."""
    usual = gc.get_threshold()[0]
    if not 0 < usual < _THRESHOLD:  # It is off, or another compile has seen to it.
        yield
        return
    gc.set_threshold(_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(usual)
