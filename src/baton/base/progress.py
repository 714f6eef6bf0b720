"""Telling a waiting user how far a long job is."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # The stage, and how much of how much of it is done.


def quiet(stage: str, done: int, total: int) -> None:
    """The `Progress` that tells nobody."""
