"""`tvm.contrib.pickle_memoize`. Results are kept in memory and not in a file, since Baton unpickles none."""

from collections.abc import Callable
from functools import cache
from typing import Any


def memoize(key: str, save_at_exit: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    return cache
