"""Checking a user's inputs against what a model declares."""

import operator
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from baton.base import dims, dtypes
from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.base.errors import BatonError, InputError, warn
from baton.runtime import dlpack
from baton.runtime.artifact import TensorSpec


def gather(specs: Sequence[TensorSpec], given: Mapping[str, ArrayLike], constants: Iterable[str] = ()) -> list[Array]:
    """The inputs in the model's order, each contiguous and of its declared element type.

    `constants` are the inputs whose defaults were taken for good, and must not be given.
    """
    if type(given) is dict and len(given) == len(specs):  # The usual case, which small models make hot.
        arrays: list[Array] = []
        for spec in specs:
            array = given.get(spec.name)
            if (
                type(array) is not np.ndarray
                or array.dtype is not dtypes.to_numpy(spec.dtype)
                or not array.flags.carray
            ):
                break
            arrays.append(array)
        else:
            return arrays
    if not isinstance(given, Mapping):
        names = ", ".join(repr(spec.name) for spec in specs)
        raise InputError(f"inputs must be a dict from name to array, not {type(given).__name__}; the names are {names}")
    if missing := [spec for spec in specs if spec.name not in given]:
        raise missing_inputs(missing, given)
    if len(given) > len(specs):
        extra = given.keys() - {spec.name for spec in specs}
        if replaced := extra.intersection(constants):
            raise irreplaceable(min(replaced))
        warn(f"the model has no input named {', '.join(sorted(map(repr, extra)))}")
    return [_convert(spec, given[spec.name]) for spec in specs]


def checked(spec: TensorSpec, value: ArrayLike) -> Array:
    """One input on its own, as `gather` gives it and of a shape that suits."""
    array = _convert(spec, value)
    solve([spec], [array.shape])
    return array


def checked_shapes(shapes: Mapping[str, Sequence[int]] | None) -> dict[str, tuple[int, ...]]:
    try:
        result = {name: tuple(map(operator.index, shape)) for name, shape in (shapes or {}).items()}
    except (TypeError, AttributeError):
        raise InputError(f"shapes must map each input's name to a sequence of whole numbers, not {shapes!r}") from None
    for name, shape in result.items():
        if any(size < 0 for size in shape):
            raise InputError(f"the shape {list(shape)} given for {name!r} has a negative size")
    return result


def check_names(shaped: Iterable[str], inputs: Collection[str]) -> None:
    """`shaped` are the names that a user has given shapes for."""
    if unknown := [name for name in shaped if name not in inputs]:
        raise InputError(f"a shape is given for {unknown[0]!r}, and the inputs are {', '.join(map(repr, inputs))}")


def missing_inputs(missing: Sequence[TensorSpec], given: Collection[str]) -> InputError:
    wanted = ", ".join(f"{spec.name!r} ({spec})" for spec in missing)
    return InputError(
        f"missing input{'s' if len(missing) > 1 else ''} {wanted}; given: {', '.join(map(repr, given)) or 'none'}"
    )


def irreplaceable(name: str) -> InputError:
    return InputError(
        f"input {name!r} became a constant when the model was imported; to replace its initializer, "
        "give it a value in params, or a shape in shapes, along with the ONNX file"
    )


def as_array(name: str, value: ArrayLike) -> Array:
    try:
        return _as_array(value)
    except (ValueError, TypeError, RuntimeError, BufferError) as error:
        raise InputError(f"input {name!r} is not an array of numbers: {error}") from error


def _as_array(value: ArrayLike) -> Array:
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    try:
        return dlpack.to_numpy(value)
    except (BufferError, RuntimeError, TypeError):  # Its library may be able to make a copy in the CPU's memory.
        if not hasattr(value, "__array__"):
            raise
        return np.asarray(value)


def _convert(spec: TensorSpec, value: ArrayLike) -> Array:
    wanted, array = dtypes.to_numpy(spec.dtype), as_array(spec.name, value)
    if array.dtype == wanted and array.flags.c_contiguous and array.flags.aligned:
        return array
    if array.dtype.name not in dtypes.ALL:
        raise InputError(f"input {spec.name!r} holds {array.dtype.name} values, and the model expects {spec.dtype}")
    converted = without_overflow(array, spec.dtype, f"input {spec.name!r}")
    if spec.dtype not in dtypes.FLOATS and not np.array_equal(converted, array):
        raise InputError(
            f"input {spec.name!r} is {array.dtype.name} with values that the model's {spec.dtype} cannot hold"
        )
    return converted


def without_overflow(array: Array, dtype: str, role: str) -> Array:
    """A contiguous copy with this element type, in which every finite value is still finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        converted = array.astype(dtypes.to_numpy(dtype), order="C")
        if dtype not in dtypes.FLOATS or converted.dtype == array.dtype or (finite := np.isfinite(converted)).all():
            return converted
        if (lost := array[np.isfinite(array) & ~finite]).size:
            raise InputError(f"{role} holds {lost[0]}, which is beyond the range of {dtype} and would become infinite")
    return converted


def solve(specs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]]) -> dict[Symbol, int]:
    """The values of the symbolic sizes that give the inputs these shapes."""
    values: dict[Symbol, int] = {}
    sources: dict[Symbol, str] = {}
    doubtful: list[tuple[TensorSpec, tuple[int, ...]]] = []
    for spec, shape in zip(specs, shapes, strict=True):
        fits = len(shape) == len(spec.shape)
        for declared, actual in zip(spec.shape, shape, strict=True) if fits else ():
            if not isinstance(declared, Symbol):
                fits &= isinstance(declared, int) and declared == actual
            elif (earlier := values.get(declared)) is None:
                values[declared], sources[declared] = actual, spec.name
            else:
                fits &= earlier == actual
        if not fits:
            doubtful.append((spec, shape))
    for spec, shape in doubtful:
        expected = tuple(dims.substitute(size, values) for size in spec.shape)
        if len(shape) != len(expected) or any(
            b is not dims.ANY and a != b for a, b in zip(shape, expected, strict=True)
        ):
            known = "".join(
                f"; {symbol} is {values[symbol]} in input {sources[symbol]!r}"
                for symbol in dict.fromkeys(spec.shape)
                if isinstance(symbol, Symbol) and symbol in values
            )
            raise InputError(
                f"input {spec.name!r} has shape {dims.format_shape(shape)}, "
                f"and the model expects {dims.format_shape(spec.shape)}{known}"
            )
    return values


def filled(spec: TensorSpec, shape: tuple[int, ...], fill: str, random: "np.random.Generator") -> Array:
    """An input that is made up, of "zeros", of "ones" or at "random"."""
    dtype = dtypes.to_numpy(spec.dtype)
    try:
        if fill != "random":
            return np.full(shape, fill == "ones", dtype)
        if spec.dtype in dtypes.FLOATS:
            return np.asarray(random.standard_normal(shape, np.float32)).astype(dtype)
        return np.asarray(random.integers(0, 2, shape)).astype(dtype)  # Integers are mostly indices and masks.
    except (MemoryError, ValueError) as error:
        raise BatonError(f"input {spec.name!r}, of shape {list(shape)}, is too large for memory") from error
