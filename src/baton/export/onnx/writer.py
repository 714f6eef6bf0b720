"""Building an ONNX graph from typed expressions, with one converter for each operator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from typing import Any, TypeAlias, TypeVar

import numpy as np
import onnx
from onnx import helper

from baton import ir
from baton.base import dims, dtypes
from baton.base.dims import Dim, Extreme, FloorDiv, Size, Symbol
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError
from baton.ir import Attrs, Call, Constant, Expr, Var

Operand: TypeAlias = "str | Expr | Array"  # An ONNX value's name, or something that is given one.
# Takes the writer and a call. Gives the result's name, or the same computation in other operators, or None for that
# of the operator's own `expand`. It raises `Inexpressible` if ONNX cannot say it.
Converter: TypeAlias = "Callable[[Writer, Any], str | tuple[str, ...] | Expr | None]"
C = TypeVar("C", bound=Callable[..., Any])

MICROSOFT = "com.microsoft"  # The domain of ONNX Runtime's own operators.
_CONVERTERS: dict[type[Attrs], Converter] = {}


class Inexpressible(UnsupportedError):
    """ONNX has no way to say a call. The message is the reason alone."""


def exports(*definitions: type[Attrs]) -> Callable[[C], C]:
    """Register the converter of these operators, and of their subclasses."""

    def register(converter: C) -> C:
        _CONVERTERS.update(dict.fromkeys(definitions, converter))
        return converter

    return register


def element_code(dtype: str) -> int:
    return int(helper.np_dtype_to_tensor_dtype(dtypes.to_numpy(dtype)))


def integers(*values: int) -> Array:
    return np.array(values, np.int64)


class Writer:
    def __init__(self, params: Sequence[Var], reserved: Iterable[str] = (), is_signed: bool = False) -> None:
        self.is_signed = is_signed  # Whether int8 weights stay so, as tools for microcontrollers expect.
        self.has_int16 = False  # Whether a quantized tensor is, which takes a later opset.
        self.nodes: list[onnx.NodeProto] = []
        self.arrays: dict[str, Array] = {}
        self.caveats: list[str] = []  # What Baton reports as an error, and ONNX leaves undefined.
        self._values: dict[Expr, Any] = {param: param.name_hint for param in params}
        self._taken = {*self._values.values(), *reserved}
        self._counts: Counter[str] = Counter()
        self._sizes: dict[Size, str] = {}
        self._axes = {size: (p, axis) for p in reversed(params) for axis, size in enumerate(p.tensor_type.shape)}
        self._layer = ""

    def value(self, expr: Expr) -> Any:
        """The name of a tensor, or a tuple of such values."""
        for node in ir.post_order(expr, self._values):
            if node not in self._values:
                self._values[node] = self._convert(node)
        return self._values[expr]

    def add(self, op_type: str, *operands: Operand, **attributes: Any) -> str:
        return self.add_several(1, op_type, *operands, **attributes)[0]

    def add_several(self, count: int, op_type: str, *operands: Operand, **attributes: Any) -> list[str]:
        """A node with `count` results. It and they are named after the user's layer."""
        inputs = list(map(self.name, operands))
        outputs = [self._fresh(self._layer or op_type) for _ in range(count)]
        self.nodes.append(helper.make_node(op_type, inputs, outputs, outputs[0], **attributes))
        return outputs

    def name(self, operand: Operand) -> str:
        if isinstance(operand, Expr):
            return str(self.value(operand))
        if isinstance(operand, str):
            return operand
        self.arrays[name := self._fresh("constant")] = operand
        return name

    def known(self, expr: Expr) -> Array | None:
        """The value of a tensor that is an initializer."""
        return self.arrays.get(self.name(expr))

    def cast(self, operand: Operand, dtype: str) -> str:
        if isinstance(operand, Expr) and operand.tensor_type.dtype == dtype:
            return self.name(operand)
        return self.add("Cast", operand, to=element_code(dtype))

    def reshape(self, operand: Operand, shape: Sequence[Size]) -> str:
        return self.add("Reshape", operand, self.sizes(shape), allowzero=1)

    def sizes(self, sizes: Sequence[Size]) -> str:
        """A vector of int64, computed from the inputs' shapes where it is symbolic."""
        if len(known := [size for size in sizes if isinstance(size, int)]) == len(sizes):
            return self.name(integers(*known))
        return self._size(sizes[0]) if len(sizes) == 1 else self.add("Concat", *map(self._size, sizes), axis=0)

    def _size(self, size: Size) -> str:
        if size not in self._sizes:
            self._sizes[size] = self._compute_size(size)
        return self._sizes[size]

    def _compute_size(self, size: Size) -> str:
        if not isinstance(size, Dim):
            return self.name(integers(size))
        if size in self._axes:
            param, axis = self._axes[size]
            return self.add("Shape", param, start=axis, end=axis + 1)
        if isinstance(size, Symbol) or size is dims.ANY:
            raise Inexpressible(f"the size {size} does not follow from the shapes of the inputs")
        if isinstance(size, Extreme):
            return self.add(size.kind.title(), *map(self._size, size.operands))
        if isinstance(size, FloorDiv):  # ONNX's Div rounds toward zero, and its Mod down.
            a, b = self._size(size.numerator), self._size(size.divisor)
            return self.add("Div", self.add("Sub", a, self.add("Mod", a, b)), b)
        terms = (
            self._chain("Mul", [self._size(factor), *map(self._size, atoms)]) for atoms, factor in size.terms.items()
        )
        return self._chain("Add", terms)

    def _chain(self, op_type: str, names: Iterable[str]) -> str:
        return reduce(lambda a, b: self.add(op_type, a, b), names)

    def _fresh(self, stem: str) -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def _convert(self, node: Expr) -> Any:
        match node:
            case Constant():
                return self.name(node.value)
            case ir.Tuple():
                return tuple(self._values[field] for field in node.fields)
            case ir.TupleGetItem():
                return self._values[node.tuple_value][node.index]
        assert isinstance(node, Call)
        outer, self._layer = self._layer, str(node.span) if node.span else self._layer
        try:
            return self._call(node)
        except Inexpressible as error:
            error.add_note(f"{node.attrs.op.name}{f', in {self._layer!r}' if self._layer else ''}")
            raise
        finally:
            self._layer = outer

    def _call(self, call: Call) -> Any:
        converter = next((_CONVERTERS[kind] for kind in type(call.attrs).__mro__ if kind in _CONVERTERS), None)
        result = converter(self, call) if converter else None
        if result is None and (result := call.attrs.expand(*call.args)) is None:
            raise Inexpressible(f"ONNX has no counterpart of {call.attrs.op.name}")
        return self.value(result) if isinstance(result, Expr) else result
