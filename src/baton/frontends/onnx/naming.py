"""Symbols for the sizes that depend on data, so that converters treat them as they do a symbolic batch size.

In Relay, a function's parameter gives symbols their values. So a tensor that has `Any` in its shape becomes the
argument of a function, whose parameter has a new symbol there, and whose body is the rest of the block.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from baton import ir
from baton.base import dims
from baton.base.dims import ANY, Shape, Size, Symbol
from baton.frontends.onnx.presuming import Presumed
from baton.ir import Expr, TensorType, TupleType, Type
from baton.ops.assumption import Assume, keep_conditions
from baton.ops.binary import Where
from baton.ops.dynamic import Measure, required
from baton.ops.shape import reshape
from baton.ops.slicing import stack

Typed = TypeVar("Typed", bound=Expr)


def typed(expr: Typed, type_: Type) -> Typed:
    """For a node that is well typed, but cannot tell so as it is built because `Any` meets a size in it."""
    expr.remember_type(type_)
    return expr


@dataclass
class Block:
    """The main graph, a branch or the body of a loop."""

    bindings: list[tuple[ir.Var, Expr]] = field(default_factory=list)
    symbols: set[Symbol] = field(default_factory=set)
    measured: dict[Expr, Size] = field(default_factory=dict)
    values: list[Expr] = field(default_factory=list)  # All that its nodes gave, whether or not anything reads them.
    is_plain: bool = True  # Whether no size in it, or in a block within it, depends on data.
    checks: list[Expr] = field(default_factory=list)  # Scalars that are true, or else report a fault.

    def guarded(self, result: Expr) -> Expr:
        """One of the block's results, which now cannot be had without passing its checks."""
        tensor = result.tensor_type
        for check in self.checks:
            if tensor.size == 0:  # No element would evaluate the check.
                result = ir.If(check, result, result)
            else:
                result = Where()(check, result, ir.const(0, tensor.dtype))
        return result

    def outside(self, shape: Sequence[Size]) -> Shape:
        """What can be said of `shape` where the block's symbols have no meaning."""
        return tuple(size if self.symbols.isdisjoint(dims.symbols(size)) else ANY for size in shape)

    def enclose(self, body: Expr) -> Expr:
        body = keep_conditions(body, self.values, [value for _, value in self.bindings])
        result = self._type_outside(body.checked_type)
        for param, value in reversed(self.bindings):
            function = typed(ir.Function([param], body, result), ir.FuncType([param.checked_type], result))
            body = typed(function(value), result)
        return body

    def _type_outside(self, type_: Type) -> Type:
        if isinstance(type_, TensorType):
            return TensorType(self.outside(type_.shape), type_.dtype)
        return TupleType(map(self._type_outside, type_.children))


class Naming:
    def __init__(self, taken: Iterable[str]) -> None:
        self._names = Counter(set(taken))
        self._blocks: list[Block] = []
        self.presumed: set[Presumed] = set()
        self.iterations: list[Expr] = []  # The number of the iteration, for each loop around the node at hand.

    @contextmanager
    def iteration(self, number: Expr) -> Iterator[None]:
        self.iterations.append(number)
        try:
            yield
        finally:
            self.iterations.pop()

    @contextmanager
    def block(self) -> Iterator[Block]:
        """What is built meanwhile must go through the block's `enclose`, or be dropped."""
        self._blocks.append(Block())
        try:
            yield self._blocks[-1]
        finally:
            self._blocks.pop()

    def adopt(self, inner: Block) -> None:
        """Make a block that has ended a part of the current one."""
        self._blocks[-1].bindings += inner.bindings
        self._blocks[-1].symbols |= inner.symbols
        self._blocks[-1].values += inner.values
        self._blocks[-1].checks += inner.checks

    def require(self, holds: Expr, fault: str) -> None:
        """The model reports `fault` if it runs the current block, and the scalar `holds` is false."""
        text = " ".join(fault.split()).replace("{", "(").replace("}", ")")  # A fault is a format string.
        self._blocks[-1].checks.append(required(holds.astype("int64"), holds, text) > 0)

    def named(self, value: Expr, hint: str) -> Expr:
        """`value`, with a symbol for each `Any` in its shape."""
        tensor = value.tensor_type
        self._blocks[-1].values.append(value)
        if not any(size is ANY for size in tensor.shape):
            return value
        shape = [self._symbol(f"{hint}[{axis}]") if size is ANY else size for axis, size in enumerate(tensor.shape)]
        param = ir.var(hint, shape=shape, dtype=tensor.dtype)
        self._blocks[-1].bindings.append((param, value))
        return param

    def follows_from_inputs(self, size: Size) -> bool:
        """Whether their shapes decide it, and not their values."""
        return all(block.symbols.isdisjoint(dims.symbols(size)) for block in self._blocks)

    def presume(self, value: Expr, size: Size, least: Size, kind: Presumed) -> None:
        """Have the model check that `size >= least`, which the node that reads `value` was converted for."""
        if not dims.nonnegative(size - least):
            if self.follows_from_inputs(size):
                self.presumed.add(kind)
            self._blocks[-1].values.append(Assume((size,), (least,))(value))

    def measured(self, entries: Sequence[Size | Expr], hint: str) -> Shape:
        """`entries`, with a symbol for each tensor. These hold one integer, and the model reports a negative one."""
        found = {e: b.measured[e] for b in self._blocks for e in entries if isinstance(e, Expr) and e in b.measured}
        if new := list(dict.fromkeys(e for e in entries if isinstance(e, Expr) and e not in found)):
            carrier = self.named(Measure()(stack([reshape(entry, ()).astype("int64") for entry in new])), hint)
            found.update(zip(new, carrier.tensor_type.shape[1:], strict=True))
            self._blocks[-1].measured.update(found)
        return tuple(found[entry] if isinstance(entry, Expr) else entry for entry in entries)

    def _symbol(self, name: str) -> Symbol:
        self._names[name] += 1
        if self._names[name] > 1:
            return self._symbol(f"{name}#{self._names[name]}")
        for block in self._blocks:
            block.is_plain = False
        self._blocks[-1].symbols.add(symbol := Symbol(name))
        return symbol
