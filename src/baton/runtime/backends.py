"""What a back end is, and how one is found. Outside teams write against this, so it may grow but not change."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import BatonError, UnsupportedError
from baton.base.target import Target
from baton.runtime.artifact import TensorSpec

ENTRY_POINTS = "baton.backends"

Runner = Callable[[Sequence[Array]], Sequence[Array]]


@dataclass(frozen=True, kw_only=True)
class Subgraph:
    """What `Backend.compile` is given. Tuples at its boundary are flattened, so only tensors cross."""

    name: str
    # A typed Relay function with one parameter for each input, whose body is a tensor or a flat tuple of them. It has
    # only operators, constants, tuples and calls of composite functions.
    function: Any
    inputs: tuple[TensorSpec, ...]  # Each has a name, a shape and a dtype. A size is an int, or symbolic.
    outputs: tuple[TensorSpec, ...]
    # Statistics as `.inputs` and `.outputs`, in the same order, and `.of(tensor)` for any node of `function`. None if
    # the user gave none.
    calibration: Any
    target: Target  # The host's processor.


@dataclass(frozen=True, kw_only=True)
class LoadContext:
    """What `Backend.load` is told besides its own bytes."""

    name: str
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    threads: int  # How many the model may use.


@dataclass(frozen=True, kw_only=True)
class Arithmetic:
    """The integer arithmetic of a back end. `baton.quantize` obeys it, and `baton.partition` hands layers over in it.

    Weights are symmetric int8, and biases int32. Data is uint8 with any zero point, unless it is symmetric or signed.
    """

    symmetric: bool = False  # Data is int8 with the zero point 0.
    signed: bool = False  # Data is int8 with any zero point, as in TFLite.
    int16: bool = False  # Where 8 bits miss the goal, a layer gets symmetric int16 data and weights.
    per_channel: bool = True  # A weight has a scale for each output channel. Otherwise it has one.
    row_scales: bool = False  # Each row of a matrix product's data gets its own scale, as the model runs.
    # All scales are powers of two, and a layer is integer operators alone: the product of int8 data and weights into
    # int32, then add, right_shift, clip and cast to int8. It is symmetric, and has no row scales.
    shifts: bool = False
    # It gets no integer operators, but float ones between qnn.dequantize and qnn.quantize, as an ONNX engine does.
    qdq: bool = False
    tolerance: float = 0.035  # The default for `baton.quantize`.

    @property
    def data_types(self) -> tuple[str, ...]:
        narrow = "int8" if self.symmetric or self.signed or self.shifts else "uint8"
        return (narrow, "int16") if self.int16 else (narrow,)


@dataclass(frozen=True)
class CSource:
    """One translation unit, whose only external definition is

        int32_t BATON_ENTRY(const void *const *inputs, void *const *outputs, const void *const *weights,
                            const int64_t *sizes, void *workspace)

    `BATON_ENTRY` is a macro. Tensors are dense and row-major. `sizes` holds the shapes of the inputs and then of the
    outputs, end to end. It returns 0, or a status that becomes an error. It may call the C library.
    """

    text: str
    weights: Sequence[Array] = ()  # Large constants are quicker here than in the text.
    workspace_bytes: Size = 0  # It may be in terms of the inputs' symbolic sizes.


class Backend:
    """A device or library that runs parts of a model.

    Set `name`, say what it takes (`operators`, or `objection` and `patterns`), and write `compile` and `load`. All that
    passes from one to the other is bytes, so a saved model runs exactly as a fresh one does.
    """

    name: str = ""
    operators: Collection[str] = ()  # Relay's names, such as "nn.conv2d".
    thread_safe: bool = False  # Unless it is, Baton runs only one of its subgraphs at a time.
    arithmetic: Arithmetic = Arithmetic(qdq=True)

    def objection(self, call: Any) -> str | None:
        """Why it does not take this typed call of an operator or of a composite function; None if it does."""
        name = getattr(call.op, "name", None)  # A composite has none, and comes from its own `patterns`.
        return None if name is None or name in self.operators else f"{name} is not among its operators"

    def patterns(self) -> Sequence[tuple[Any, ...]]:
        """Groups of operators that it takes as one, as a Relay pattern table: `(name, pattern[, check])`."""
        return ()

    def compile(self, subgraph: Subgraph) -> bytes:
        """Everything that `load` needs, weights included. Saved models keep it, so give the format a version."""
        raise UnsupportedError("it does not define compile()")

    def load(self, compiled: bytes, context: LoadContext) -> Runner:
        """A function from the list of input arrays, which are contiguous and read-only, to the list of outputs.

        The outputs may be buffers that it writes again on its next call only if the back end is not `thread_safe`.
        """
        raise UnsupportedError("it does not define load()")

    def __repr__(self) -> str:
        return f"<back end {self.name!r}>"


_registered: dict[str, Backend] = {}
_installed: dict[str, Backend] = {}
_met: dict[str, Backend] = {}  # A module names its back ends, so one that was given as an object is remembered.


def register_backend(backend: Backend | type[Backend]) -> None:
    """Make `backend` the one that its name means in this process."""
    instance = _checked(backend)
    _registered[instance.name] = instance


def find_backend(backend: str | Backend | type[Backend]) -> Backend:
    """A name means a registered back end, or else an installed one, or else the last object that was given with it."""
    if not isinstance(backend, str):
        instance = _checked(backend)
        _met[instance.name] = instance
        return instance
    if found := _registered.get(backend) or _installed.get(backend) or _install(backend) or _met.get(backend):
        return found
    raise BatonError(
        f"there is no back end named {backend!r}; the known ones are {', '.join(backend_names()) or 'none'}. "
        "Install the package that provides it, or call baton.register_backend"
    )


def backend_names() -> list[str]:
    return sorted({*_registered, *_met, *_entry_points().names})


def _entry_points() -> Any:
    from importlib.metadata import entry_points  # Slow to import, and most models have no back end.

    return entry_points(group=ENTRY_POINTS)


def _install(name: str) -> Backend | None:
    for entry in _entry_points().select(name=name):
        try:
            backend = _checked(entry.load())
        except Exception as error:
            raise BatonError(f"the back end {name!r} cannot be loaded from {entry.value}: {error}") from error
        if backend.name != name:
            raise BatonError(f"the back end {entry.value} is installed as {name!r}, and calls itself {backend.name!r}")
        return _installed.setdefault(name, backend)
    return None


def _checked(backend: object) -> Backend:
    if isinstance(backend, type) and issubclass(backend, Backend):
        backend = backend()
    if not isinstance(backend, Backend):
        raise BatonError(f"a back end is a name or a baton.Backend, not {backend!r}")
    if not backend.name or not isinstance(backend.name, str):
        raise BatonError(f"the back end {type(backend).__name__} needs a `name`")
    return backend
