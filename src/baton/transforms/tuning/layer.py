"""One layer of a model as plain data, from which another process or machine can build it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from baton import ir
from baton.base import dims, dtypes
from baton.base.dims import Symbol
from baton.base.dtypes import Array
from baton.ir import Call, Constant, Expr, TensorType
from baton.ops.base import Operator


class OperandSpec(NamedTuple):
    shape: tuple[int, ...]
    dtype: str
    constant: bool  # So it is packed ahead of time.
    open_sizes: tuple[tuple[int, str], ...] = ()  # The axes that the kernel takes as symbols, and their names.

    @property
    def type(self) -> TensorType:
        return TensorType(self.shape, self.dtype)


@dataclass(frozen=True)
class LayerSpec:
    attrs: Operator
    operands: tuple[OperandSpec, ...]

    @staticmethod
    def of(call: Call, sizes: Mapping[Symbol, int]) -> LayerSpec | None:
        """None if it has a symbolic size that is not among the `sizes`, or nothing to compute."""
        attrs = call.attrs.substitute(sizes)
        shapes = [[dims.substitute(size, sizes) for size in arg.tensor_type.shape] for arg in call.args]
        if attrs.symbols() or not all(isinstance(size, int) and size > 0 for shape in shapes for size in shape):
            return None
        operands = []
        for shape, arg in zip(shapes, call.args, strict=True):
            declared, type_ = arg.tensor_type.shape, TensorType(shape, arg.tensor_type.dtype)
            open_sizes = tuple((axis, str(size)) for axis, size in enumerate(declared) if not isinstance(size, int))
            operands.append(OperandSpec(type_.concrete_shape, type_.dtype, isinstance(arg, Constant), open_sizes))
        return LayerSpec(attrs, tuple(operands))

    def to_json(self) -> dict[str, Any]:
        return {"operator": self.attrs.op.name, "attrs": dict(self.attrs), "operands": self.operands}

    @staticmethod
    def from_json(data: Mapping[str, Any]) -> LayerSpec:
        operands = tuple(
            OperandSpec(tuple(shape), dtype, constant, tuple(map(tuple, open_sizes)))
            for shape, dtype, constant, open_sizes in data["operands"]
        )
        definition: Any = ir.Op.registry[data["operator"]].definition
        return LayerSpec(definition(**data["attrs"]), operands)

    @property
    def result(self) -> TensorType:
        result: TensorType = self.attrs.infer(*(operand.type for operand in self.operands))
        return result

    @property
    def flops(self) -> int:
        return dims.evaluate(self.attrs.flops(self.result, *(operand.type for operand in self.operands)), {})

    @property
    def weight_bytes(self) -> int:
        return sum(dims.evaluate(operand.type.bytes, {}) for operand in self.operands if operand.constant)

    def call(self, arrays: Sequence[Array] | None = None) -> Call:
        """Its constants are those among the `arrays`, or zeros."""
        args: list[Expr] = []
        for number, (shape, dtype, constant, open_sizes) in enumerate(self.operands):
            if constant:
                args.append(Constant(arrays[number] if arrays else np.zeros(shape, dtypes.to_numpy(dtype))))
            else:
                symbols = {axis: Symbol(name) for axis, name in open_sizes}
                sizes = [symbols.get(axis, size) for axis, size in enumerate(shape)]
                args.append(ir.var(f"x{number}", shape=sizes, dtype=dtype))
        return self.attrs(*args)


def random_array(random: np.random.Generator, shape: Sequence[int], dtype: str, limit: int = 100) -> Array:
    """Floats lie between -1 and 1, and integers from 0 up to `limit`."""
    values = random.random(shape, np.float32) * 2 - 1 if dtype in dtypes.FLOATS else random.integers(0, limit, shape)
    return np.asarray(values).astype(dtypes.to_numpy(dtype), copy=False)
