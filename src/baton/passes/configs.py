"""How tuned configs reach the choice of algorithms, whichever way the compiler is entered."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from baton.ir import Call
from baton.kernels.product.choice import Config
from baton.target import Target

Chooser = Callable[[Call, Target, bool], Config | None]  # Its last argument is `exact`. None passes the question on.

_choosers: ContextVar[tuple[Chooser, ...]] = ContextVar("choosers", default=())


@contextmanager
def choosing(chooser: Chooser) -> Iterator[None]:
    """Inside, `chooser` is the first to be asked about each call that has a template with knobs."""
    token = _choosers.set((chooser, *_choosers.get()))
    try:
        yield
    finally:
        _choosers.reset(token)


def chosen(call: Call, target: Target, exact: bool) -> Config | None:
    answers = (chooser(call, target, exact) for chooser in _choosers.get())
    return next((config for config in answers if config is not None), None)
