"""What all operators share that apply one scalar function to their broadcast inputs."""

from collections.abc import Callable, Collection
from typing import Any, ClassVar, Self

import numpy as np

from baton.base import dtypes
from baton.base.dims import Size, broadcast_shapes
from baton.base.dtypes import Array
from baton.ir import Fusion, TensorType, loops, te
from baton.ops.base import NUMBERS, Alignment, Operator, common_dtype, read_broadcast
from baton.ops.relayout import Relayout


class Elementwise(Operator):
    """Where a name is enough, `lowers_to` and `numpy` stand for the methods `scalar` and `array`."""

    alignment = Alignment.BROADCAST
    accepts: ClassVar[Collection[str]] = NUMBERS
    gives: ClassVar[str] = ""  # The result's element type, if it is not the inputs'.
    lowers_to: ClassVar[str]
    numpy: ClassVar[Callable[..., Any]]

    def scalar(self, *args: Any, **kwargs: Any) -> loops.Expr:
        return loops.apply(self.lowers_to, *args)

    def array(self, *args: Any, **kwargs: Any) -> Any:
        return type(self).numpy(*args)

    def size(self, *args: Any, **kwargs: Any) -> Size | None:
        """The function on symbolic sizes, where its value can be told."""
        return None

    def result_type(self, *types: TensorType) -> TensorType:
        dtype = common_dtype(*types, accepted=self.accepts)
        return TensorType(broadcast_shapes(*(type_.shape for type_ in types)), self.gives or dtype)

    def compute(self, *inputs: te.Tensor) -> te.Tensor:
        shape = broadcast_shapes(*(tensor.shape for tensor in inputs))
        return te.compute(shape, lambda *i: self.scalar(*(read_broadcast(tensor, shape, i) for tensor in inputs)))

    def reference(self, *inputs: Array) -> Array:
        return np.asarray(self.array(*map(dtypes.widen, inputs)))

    def on_sizes(self, *inputs: Array) -> Array | None:
        result = np.asarray(np.frompyfunc(self.size, len(inputs), 1)(*inputs), object)
        return None if any(value is None for value in result.flat) else result

    def flops(self, result: TensorType, *types: TensorType) -> Size:
        return result.size

    def with_layout(self, move: Relayout) -> Self:
        return self


class Unary(Elementwise):
    fusion = Fusion.ELEMWISE

    def infer(self, data: TensorType) -> TensorType:
        return self.result_type(data)


class Binary(Elementwise):
    fusion = Fusion.BROADCAST

    def infer(self, lhs: TensorType, rhs: TensorType) -> TensorType:
        return self.result_type(lhs, rhs)
