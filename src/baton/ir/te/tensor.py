"""Tensors, reads of them, and reductions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from operator import add, floordiv, mod, mul, sub, truediv
from typing import Any

from baton.base import dims
from baton.base.dims import Shape, Size, Symbol
from baton.base.errors import ArgumentError
from baton.ir import loops
from baton.ir.loops import Expr, Value
from baton.ir.te.variables import IterVar, as_index

Combiner = Callable[[Sequence[Expr], Sequence[Expr]], Sequence[Expr]]


def _broadcasting(
    name: str, function: Callable[[Any, Any], Any], *, reflected: bool = False
) -> Callable[[Tensor, Any], Any]:
    def method(self: Tensor, other: Any) -> Any:
        from baton.ir.te.formulas import elementwise

        return elementwise(name, function, *((other, self) if reflected else (self, other)))

    return method


@dataclass(frozen=True, eq=False, repr=False)
class Tensor:
    """Its element at `axes` is `body`. A tensor without a body is an input."""

    shape: Shape
    dtype: str
    name: str
    axes: tuple[Symbol, ...] = ()
    body: Expr | None = None
    op: Operation = field(init=False)  # These two are set by the operation that makes it.
    value_index: int = field(init=False, default=0)

    __array_ufunc__ = None  # A NumPy number on the left defers to this class.
    __add__, __radd__ = _broadcasting("add", add), _broadcasting("add", add, reflected=True)
    __sub__, __rsub__ = _broadcasting("subtract", sub), _broadcasting("subtract", sub, reflected=True)
    __mul__, __rmul__ = _broadcasting("multiply", mul), _broadcasting("multiply", mul, reflected=True)
    __truediv__, __rtruediv__ = _broadcasting("divide", truediv), _broadcasting("divide", truediv, reflected=True)
    __floordiv__, __mod__ = _broadcasting("floor_divide", floordiv), _broadcasting("floor_mod", mod)

    def astype(self, dtype: str) -> Any:
        from baton.ir.te.formulas import compute

        return compute(self.shape, lambda *i: self[i].astype(dtype), "T_cast", "elemwise")

    def __neg__(self) -> Any:
        return self * -1

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def axis(self) -> tuple[IterVar, ...]:
        return self.op.axis

    def __getitem__(self, indices: Size | Expr | Sequence[Size | Expr]) -> Expr:
        positions: tuple[Any, ...] = tuple(indices) if isinstance(indices, tuple | list) else (indices,)
        if len(positions) < self.ndim or any(isinstance(position, slice) for position in positions):
            return TensorSlice(self, positions)  # type: ignore[return-value]
        return self(*positions)

    def __call__(self, *indices: Size | Expr) -> Expr:
        if len(indices) != self.ndim:
            raise ArgumentError(f"{self.name} has {self.ndim} axes, and is given {len(indices)} indices")
        return Read(self.dtype, 1, self, tuple(map(as_index, indices)))

    def __iter__(self) -> Iterator[Any]:
        raise ArgumentError(f"{self.name} is one tensor, not a sequence")

    def as_expr(self) -> Expr:
        return self()

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Tensor({self.name}: {self.dtype}{dims.format_shape(self.shape)})"


@dataclass(frozen=True, eq=False)
class TensorSlice:
    """A tensor with some of its indices, as in `A[i][j]`, or with ranges, as an intrinsic takes it."""

    tensor: Tensor
    indices: tuple[Any, ...]

    def __getitem__(self, indices: Any) -> Expr:
        return self.tensor[(*self.indices, *(indices if isinstance(indices, tuple) else (indices,)))]

    def as_expr(self) -> Expr:
        return self.tensor(*self.indices)


class Operation:
    """What makes one or more tensors."""

    axis: tuple[IterVar, ...] = ()
    reduce_axis: tuple[IterVar, ...] = ()

    def __init__(self, name: str, outputs: Iterable[Tensor], tag: str = "", attrs: Mapping[str, Any] | None = None):
        self.name, self.outputs, self.tag, self.attrs = name, tuple(outputs), tag, dict(attrs or {})
        for number, tensor in enumerate(self.outputs):
            vars(tensor).update(op=self, value_index=number)
            if len(self.outputs) > 1:
                vars(tensor).update(name=f"{name}.v{number}")

    @property
    def input_tensors(self) -> tuple[Tensor, ...]:
        return ()

    @property
    def num_outputs(self) -> int:
        return len(self.outputs)

    def output(self, index: int) -> Tensor:
        return self.outputs[index]

    def results(self) -> Tensor:
        """The only tensor; or a tuple of all, which Baton's own typed code never meets."""
        return self.outputs[0] if len(self.outputs) == 1 else self.outputs  # type: ignore[return-value]

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name})"


@dataclass(frozen=True, eq=False, repr=False)
class Read(Expr):
    tensor: Tensor
    indices: tuple[Size | Expr, ...]

    @property
    def buffer(self) -> Tensor:
        return self.tensor

    def format_with(self, to_text: Callable[[Any], str]) -> str:
        return f"{self.tensor.name}[{', '.join(map(to_text, self.indices)) or '()'}]"


@dataclass(frozen=True, eq=False, repr=False)
class Reduce(Expr):
    """Combines `sources` over `axes`, in any order, and gives number `result` of the totals.

    It must be the whole body of a tensor. The totals start from `init`, if there is one.
    """

    axes: tuple[Symbol, ...]
    sources: tuple[Expr, ...]
    identities: tuple[Expr, ...]
    combine: Combiner
    result: int = 0
    init: tuple[Expr, ...] = ()

    @property
    def axis(self) -> tuple[Symbol, ...]:
        return self.axes

    @property
    def source(self) -> tuple[Expr, ...]:
        return self.sources

    def format_with(self, to_text: Callable[[Any], str]) -> str:
        return f"reduce({', '.join(map(to_text, self.sources))}, axis=[{', '.join(map(to_text, self.axes))}])"


@dataclass(frozen=True, eq=False, repr=False)
class Extern(Expr):
    """The whole body of a tensor that `fill` writes. `sources` has one read of each tensor that it depends on."""

    sources: tuple[Expr, ...]
    fill: Callable[..., None]


@dataclass(frozen=True, eq=False, repr=False)
class Call(Expr):
    """A call of a function outside the kernel. `kind` is "call_extern" or "call_packed"; `args[0]` is its name."""

    kind: str
    args: tuple[Any, ...]

    @property
    def name(self) -> str:
        return str(self.args[0].value)

    def format_with(self, to_text: Callable[[Any], str]) -> str:
        return f"{self.kind}({', '.join(map(to_text, self.args))})"


def reduce(expr: Expr, axis: Symbol | Iterable[Symbol], combine: Callable[[Expr, Expr], Expr], identity: Value) -> Expr:
    axes = (axis,) if isinstance(axis, Symbol) else tuple(axis)
    return Reduce(
        expr.dtype, 1, axes, (expr,), (loops.const(identity, expr.dtype),), lambda a, b: [combine(a[0], b[0])]
    )
