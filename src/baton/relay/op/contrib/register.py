"""Pattern tables, by the name of their compiler."""

from collections.abc import Callable
from typing import Any

from baton.transforms.offload.partitioning.registry import PatternTable, pattern_tables

__all__ = ["get_pattern_table", "register_pattern_table"]


def register_pattern_table(compiler: str, table: PatternTable | Callable[[], PatternTable] | None = None) -> Any:
    """`table` is a list of `(name, pattern[, check])`, or a function that gives one. Without it, a decorator."""

    def store(given: PatternTable | Callable[[], PatternTable]) -> Any:
        pattern_tables[compiler] = given() if callable(given) else given
        return given

    return store if table is None else store(table)


def get_pattern_table(compiler: str) -> PatternTable | None:
    return pattern_tables.get(compiler)
