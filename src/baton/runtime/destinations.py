"""The arrays into which a caller wants a model's outputs."""

from collections.abc import Mapping, Sequence

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.base.errors import InputError
from baton.runtime.artifact import TensorSpec
from baton.runtime.region import Region, address


def check_names(specs: Sequence[TensorSpec], out: Mapping[str, Array]) -> None:
    if not isinstance(out, Mapping):
        raise InputError(f"out must be a dict from an output's name to an array, not {type(out).__name__}")
    names = [spec.name for spec in specs]
    for name, array in out.items():
        if name not in names:
            raise InputError(f"out has {name!r}, and the outputs are {', '.join(map(repr, names))}")
        if not isinstance(array, np.ndarray) or not array.flags.writeable:
            raise InputError(f"out[{name!r}] must be a NumPy array that can be written to")


def check(specs: Sequence[TensorSpec], out: Mapping[str, Array], sizes: Mapping[Symbol, int]) -> bool:
    """Refuse an array that does not suit its output. True if the `sizes` have settled every shape."""
    named, is_settled = {spec.name: spec for spec in specs}, True
    for name, array in out.items():
        shape = tuple(dims.substitute(size, sizes) for size in named[name].shape)
        known = [(a, b) for a, b in zip(shape, array.shape, strict=False) if isinstance(a, int)]
        if (
            array.dtype != dtypes.to_numpy(named[name].dtype)
            or len(shape) != array.ndim
            or any(a != b for a, b in known)
        ):
            raise _misfit(array, TensorSpec(name, shape, named[name].dtype))
        is_settled &= len(known) == len(shape)
    return is_settled


def _misfit(array: Array, output: TensorSpec) -> InputError:
    found = f"{array.dtype.name}{dims.format_shape(array.shape)}"
    return InputError(f"out[{output.name!r}] is {found}, and the output is {output}")


def run_in_place(region: Region, arrays: Sequence[Array], out: Mapping[str, Array]) -> dict[str, Array]:
    """The code writes straight into each array of `out` that is dense, and shares no memory with another argument."""
    plan, others = region.plan(arrays), [*arrays, *out.values()]
    outputs = region.new_outputs(plan)
    for number, spec in enumerate(region.artifact.outputs):
        array, new = out.get(spec.name), outputs[number]
        if array is not None and array.flags.carray and (array.shape, array.dtype) == (new.shape, new.dtype):
            outputs[number] = array if sum(np.may_share_memory(array, other) for other in others) == 1 else new
    region.enter(plan, map(address, (*arrays, *outputs)), None)
    return {spec.name: array for spec, array in zip(region.artifact.outputs, outputs, strict=True)}


def fill(outputs: Mapping[str, Array], out: Mapping[str, Array]) -> dict[str, Array]:
    """`outputs`, with those that `out` names moved there."""
    for name, array in out.items():
        if (array.shape, array.dtype) != (outputs[name].shape, outputs[name].dtype):
            raise _misfit(array, TensorSpec(name, outputs[name].shape, outputs[name].dtype.name))
    for name, array in out.items():
        if array is not outputs[name]:
            array[...] = outputs[name]
    return {**outputs, **out}
