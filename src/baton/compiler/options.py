"""All that decides a compile besides the module itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, NamedTuple

from baton.base.precision import Precision
from baton.base.progress import Progress, quiet
from baton.base.target import Target
from baton.ops.qnn.conversion import Requantization
from baton.ops.quantized_blocks import BlockMatrix

if TYPE_CHECKING:
    from baton.compiler.kernels.product.choice import Config
    from baton.compiler.native.assembler import Assembler
    from baton.ir import Call

Chooser = Callable[["Call", "Options"], "Config | None"]  # A tuned config for a product. None passes the question on.


class Scope(NamedTuple):
    """What TVM's `with` blocks ask of the compiles inside them. Only the making of `Options` reads it."""

    choosers: tuple[Chooser, ...] = ()
    requantization: Requantization = Requantization()


_scope = ContextVar("scope", default=Scope())  # noqa: B039 (it is immutable)


def current_scope() -> Scope:
    return _scope.get()


@contextmanager
def scope(chooser: Chooser | None = None, requantization: Requantization | None = None) -> Iterator[None]:
    outer = _scope.get()
    token = _scope.set(
        Scope((chooser, *outer.choosers) if chooser else outer.choosers, requantization or outer.requantization)
    )
    try:
        yield
    finally:
        _scope.reset(token)


@dataclass(frozen=True)
class Options:
    target: Target
    precision: Precision = "float32"
    progress: Progress = quiet
    assembler: Assembler | None = None  # Starts on each kernel as soon as it is lowered.
    choosers: tuple[Chooser, ...] = field(default_factory=lambda: current_scope().choosers)
    requantization: Requantization = field(default_factory=lambda: current_scope().requantization)

    def choosing(self, chooser: Chooser | None) -> Options:
        """With `chooser` as the first to be asked."""
        return replace(self, choosers=(chooser, *self.choosers)) if chooser else self

    def telling(self, progress: Progress) -> Options:
        return replace(self, progress=progress)

    def config(self, call: Call) -> Config | None:
        """Trials run native code on plain weights, so they say nothing of C, or of weights in blocks."""
        if self.target.scalar or BlockMatrix.of_transpose(call.args[1]):
            return None
        return next((config for chooser in self.choosers if (config := chooser(call, self)) is not None), None)
