"""Operators on integers of a few bits. The products unpack their operands and use the ordinary integer kernels."""

from typing import Any

import numpy as np

from baton.base import dims, dtypes
from baton.base.dims import Size
from baton.base.dtypes import Array
from baton.base.errors import OpError
from baton.ir import Expr, Fusion, TensorType, const, loops, operator, te
from baton.ops.base import Operator, axis_of, common_dtype, replaced, type_of
from baton.ops.binary import BitwiseAnd
from baton.ops.convolution import Conv2D
from baton.ops.matmul import Dense

_MOST_BITS = 8


def _check_bits(name: str, type_: TensorType, bits: int) -> None:
    common_dtype(type_, accepted=dtypes.INTEGERS)
    if not 1 <= bits <= _MOST_BITS:
        raise OpError(f"{name} is to have {bits} bits, and must have 1 to {_MOST_BITS}")


def _value(x: Expr, bits: int, *, signs: bool = False) -> Expr:
    """The number in the lowest `bits`. With `signs`, a bit that is clear stands for -1."""
    low: Expr = BitwiseAnd()(x.astype("int32"), const(2**bits - 1, "int32"))
    return low * 2 - (2**bits - 1) if signs else low


@operator("nn.bitpack", Fusion.INJECTIVE)
class BitPack(Operator):
    """Each of the lowest `bits` of `data`, on a new axis `bit_axis`, gathered along `pack_axis` into words.

    The first element goes to a word's highest bit.
    """

    bits: int = 1
    pack_axis: int = 1
    bit_axis: int = 2
    pack_type: str = "uint32"
    name: str = "BitPack"

    @property
    def _width(self) -> int:
        return 8 * dtypes.itemsize(self.pack_type)

    def infer(self, data: TensorType) -> TensorType:
        _check_bits("data", data, self.bits)
        if self.pack_type not in dtypes.UNSIGNED:
            raise OpError(f"pack_type is {self.pack_type}", fix=f"pass one of {', '.join(dtypes.UNSIGNED)}")
        axis = axis_of(self.pack_axis, data.rank)
        if not dims.same(data.shape[axis] % self._width, 0):
            raise OpError(f"the {data.shape[axis]} elements of axis {axis} do not fill words of {self._width} bits")
        shape = list(replaced(data.shape, axis, data.shape[axis] // self._width))
        shape.insert(axis_of(self.bit_axis, data.rank + 1), self.bits)
        return TensorType(shape, self.pack_type)

    def compute(self, x: te.Tensor) -> te.Tensor:
        axis = axis_of(self.pack_axis, x.ndim)

        def element(*indices: Size) -> loops.Expr:
            i, word = list(indices), loops.const(0, self.pack_type)
            bit = loops.index(i.pop(self.bit_axis)).astype(self.pack_type)
            for place in range(self._width):
                value = x[replaced(i, axis, i[axis] * self._width + place)].astype(self.pack_type)
                word |= ((value >> bit) & 1) << (self._width - 1 - place)
            return word

        return te.compute(self.infer(type_of(x)).shape, element)

    def reference(self, x: Array) -> Array:
        rows = np.moveaxis(x, self.pack_axis, -1)
        planes = [np.ascontiguousarray(np.packbits((rows >> bit) & 1, -1)) for bit in range(self.bits)]
        words = [np.moveaxis(plane.view(f">u{self._width // 8}"), -1, self.pack_axis) for plane in planes]
        return np.stack(words, self.bit_axis)


@operator("nn.bitserial_dense", Fusion.OUT_ELEMWISE_FUSABLE)
class BitserialDense(Operator):
    """`nn.dense` on the lowest bits of its inputs. With `unipolar`, a clear bit of the weight stands for -1."""

    units: Size | None = None
    data_bits: int = 1
    weight_bits: int = 1
    pack_dtype: str = "uint32"
    out_dtype: str = "int16"
    unipolar: bool = True

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        _check_bits("data", data, self.data_bits)
        _check_bits("weight", weight, self.weight_bits)
        return Dense(self.units, self.out_dtype).infer(data, weight)

    def expand(self, data: Expr, weight: Expr) -> Expr:
        product = Dense(self.units)(_value(data, self.data_bits), _value(weight, self.weight_bits, signs=self.unipolar))
        return product.astype(self.out_dtype or data.tensor_type.dtype)


@operator("nn.bitserial_conv2d", Fusion.OUT_ELEMWISE_FUSABLE)
class BitserialConv2D(Operator):
    """`nn.conv2d` on the lowest bits of its inputs. With `unipolar`, a clear bit of the weight stands for -1."""

    strides: Any = (1, 1)
    padding: Any = (0, 0, 0, 0)
    channels: Size | None = None
    kernel_size: Any = (3, 3)
    activation_bits: int = 1
    weight_bits: int = 1
    data_layout: str = "NCHW"
    kernel_layout: str = "OIHW"
    pack_dtype: str = "uint32"
    out_dtype: str = "int16"
    unipolar: bool = True

    def normalize(self) -> dict[str, Any]:
        return {name: Conv2D.adopt(self)[name] for name in ("strides", "padding", "kernel_size")}

    def parameter_types(self, data: TensorType) -> list[TensorType]:
        return Conv2D.adopt(self).parameter_types(data)

    def infer(self, data: TensorType, weight: TensorType) -> TensorType:
        _check_bits("data", data, self.activation_bits)
        _check_bits("weight", weight, self.weight_bits)
        return Conv2D.adopt(self).infer(data, weight)

    def expand(self, data: Expr, weight: Expr) -> Expr:
        operands = _value(data, self.activation_bits), _value(weight, self.weight_bits, signs=self.unipolar)
        return Conv2D.adopt(self).replace(out_dtype="")(*operands).astype(self.out_dtype or data.tensor_type.dtype)
