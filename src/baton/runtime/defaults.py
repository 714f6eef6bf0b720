"""Inputs that have a default value: in ONNX, those that also have an initializer.

The defaults are compiled in as constants, so that they cost no time. A run that replaces some is served by another
compile of the model's origin, in which these are ordinary inputs.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from pkgutil import resolve_name

import numpy as np
from numpy.typing import ArrayLike

from baton.base import dims
from baton.base.dtypes import Array
from baton.base.errors import BatonError
from baton.runtime.inputs import as_array, gather, solve
from baton.runtime.storage import Compiled

Run = Callable[[Mapping[str, ArrayLike]], dict[str, Array]]
_Shapes = tuple[tuple[str, dims.Shape], ...]
_Values = tuple[tuple[str, np.dtype, tuple[int, ...], bytes], ...]

_COMPILER = "baton.export.defaults:compile_replacing"  # Imported when a default is first replaced.
_MAX_VARIANTS = 16


def replacing(program: Compiled, threads: int) -> Run:
    """A `run` for inputs that name some defaults of `program`, which has its origin."""

    def variant(shapes: _Shapes, names: frozenset[str], params: Mapping[str, Array]) -> Run:
        run: Run = resolve_name(_COMPILER)(program.origin, program.target, threads, dict(shapes), names, params).run
        return run

    @lru_cache(_MAX_VARIANTS)
    def for_names(names: frozenset[str]) -> Run | None:
        """None if the import needs their values, such as axes, or needs all the shapes."""
        with suppress(BatonError):
            return variant(tuple((s.name, s.shape) for s in program.inputs if dims.is_fixed(s.shape)), names, {})
        return None

    @lru_cache(_MAX_VARIANTS)
    def for_values(shapes: _Shapes, values: _Values) -> Run:
        params = {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in values}
        return variant(shapes, frozenset(), params)

    def run(given: Mapping[str, ArrayLike]) -> dict[str, Array]:
        values = {name: as_array(name, given[name]) for name in program.defaults if name in given}
        arrays = gather(program.inputs, {name: value for name, value in given.items() if name not in values})
        solve(program.inputs, [array.shape for array in arrays])
        inputs = {spec.name: array for spec, array in zip(program.inputs, arrays, strict=True)}
        if general := for_names(frozenset(values)):
            return general(inputs | values)
        shapes = tuple((name, array.shape) for name, array in inputs.items())
        return for_values(shapes, tuple((name, x.dtype, x.shape, x.tobytes()) for name, x in values.items()))(inputs)

    return run
