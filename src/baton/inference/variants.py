"""The compiles of one model. Most models need one.

onnxruntime holds an input to the numbers in its declared shape, and to nothing else: two sizes of one name may differ,
and an input that is declared without axes may have some. Such inputs get a compile for which they are declared again.
"""

import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton.base import target
from baton.base.dtypes import Array
from baton.base.errors import BatonError, FormatError, InputError, TypeCheckError, UnsupportedError
from baton.base.precision import Precision, as_keywords
from baton.export.model_cache import OnnxSource
from baton.runtime import CompiledModel, destinations
from baton.runtime.interface import DeclaredShape
from baton.runtime.storage import Compiled

Redeclared = dict[str, DeclaredShape]


class Variants:
    def __init__(self, source: OnnxSource, fixed: Redeclared, precision: Precision, threads: int | None) -> None:
        """`fixed` has the shapes that the session's options give."""
        self.source, self._fixed, self._precision, self._threads = source, fixed, precision, threads
        self.shapes = {x.name: fixed.get(x.name, x.shape) for x in source.interface.inputs if x.dtype}
        self._lock = threading.Lock()
        self._others: dict[str, CompiledModel | _General] = {}
        self.usual: CompiledModel | _General | None = None
        if None not in self.shapes.values():
            self.usual = self._open({})
        else:
            source.hold()

    def run(self, feed: Mapping[str, Any], out: Mapping[str, Array] | None = None) -> Mapping[str, Any]:
        try:
            if self.usual:
                return self.usual.run(feed, out)
        except InputError:
            if not (self._fits(feed) and self._redeclared(feed)):
                raise
        redeclared = self._redeclared(feed)
        with self._lock:
            if repr(redeclared) not in self._others:
                self._others[repr(redeclared)] = self._open(redeclared)
        return self._others[repr(redeclared)].run(feed, out)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lock": None, "_others": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _fits(self, feed: Mapping[str, Any]) -> bool:
        """Whether onnxruntime would take these shapes."""
        pairs = [(shape, np.shape(feed[name])) for name, shape in self.shapes.items() if shape]
        return all(
            len(shape) == len(given) and all(a == b for a, b in zip(shape, given, strict=True) if isinstance(a, int))
            for shape, given in pairs
        )

    def _redeclared(self, feed: Mapping[str, Any]) -> Redeclared:
        """What has to be said of the inputs for `feed` to suit them."""
        given = {name: np.shape(feed[name]) for name in self.shapes}
        met = defaultdict[Any, set[int]](set)
        for name, shape in self.shapes.items():
            for size, actual in zip(shape or (), given[name], strict=False):
                met[size].add(actual)
        changed: Redeclared = {}
        for name, shape in self.shapes.items():
            loose: DeclaredShape = [None if isinstance(n, str) and len(met[n]) > 1 else n for n in shape or ()]
            if (loose := loose or [None] * len(given[name])) != shape:
                changed[name] = loose
        return changed

    def _open(self, redeclared: Redeclared) -> "CompiledModel | _General":
        shapes = self._fixed | redeclared
        try:  # With no change, the entry is the one that `baton.compile` makes.
            built = self.source.compiled(lambda: self._build(shapes), target.host(), self._precision, declared=shapes)
            return CompiledModel(built, self._threads)
        except (UnsupportedError, FormatError, TypeCheckError):
            with suppress(BatonError):
                return _General(self._proto(shapes), {"threads": self._threads, **as_keywords(self._precision)})
            raise

    def _build(self, shapes: Redeclared) -> Compiled:
        from baton.export.compiling import build_any

        model = self.source.model
        return build_any(
            self._proto(shapes) if isinstance(model, bytes) or shapes else model, target.host(), self._precision
        )

    def _proto(self, shapes: Redeclared) -> Any:
        from baton.frontends.onnx.interface import redeclare

        redeclare(proto := self.source.read(), shapes)
        return proto


@dataclass
class _General:
    """For a model that takes or gives more than tensors, or whose inputs decide an axis. It compiles as it runs."""

    proto: Any
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        from baton.onnx_backend import BackendRep

        self._prepared = BackendRep(self.proto, self.options)
        self._names = [value.name for value in self.proto.graph.output]

    def run(self, feed: Mapping[str, Any], out: Mapping[str, Array] | None = None) -> dict[str, Any]:
        return destinations.fill(dict(zip(self._names, self._prepared.run(feed), strict=True)), out or {})

    def __reduce__(self) -> tuple[Any, ...]:
        return _General, (self.proto, self.options)
