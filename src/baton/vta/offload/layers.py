"""What VTA takes of a Relay program: an integer product, and the ALU's operations on its sums."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from baton import BatonError, relay, te, topi
from baton.vta import top
from baton.vta.environment import SHIFT, Environment
from baton.vta.instructions import IMMEDIATES, Array
from baton.vta.offload.layouts import laid_out, plain, plain_shape
from baton.vta.top.packing import operator_name

PRODUCTS = ("nn.conv2d", "nn.dense")
WITH_CONSTANT = ("add", "nn.bias_add", "subtract", "multiply", "maximum", "minimum", "left_shift", "right_shift")
WITHOUT_CONSTANT = ("nn.relu", "clip")

_SCHEDULED: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "conv2d_packed.vta": (top.conv2d_packed, top.schedule_conv2d_packed),
    "group_conv2d_packed.vta": (top.group_conv2d_packed, top.schedule_group_conv2d_packed),
    "dense_packed.vta": (top.dense_packed, top.schedule_dense_packed),
}


class Refusal(BatonError):
    """Why something stays on the host."""


@dataclass(frozen=True)
class Product:
    """A typed call of a convolution or a dense layer. All the leading axes of a dense layer count as its batch."""

    call: Any
    env: Environment

    def __post_init__(self) -> None:
        name, types = operator_name(self.call), [node.checked_type for node in (*self.call.args, self.call)]
        if name not in PRODUCTS:
            raise Refusal(
                f"it takes {name} only between an integer product and a cast to int8"
                if name in WITH_CONSTANT + WITHOUT_CONSTANT
                else f"{name} is not among its operators"
            )
        if [each.dtype for each in types] != ["int8", "int8", "int32"]:
            raise Refusal('it multiplies int8 by int8 into int32; quantize with backend="vta" first')
        if not all(isinstance(size, int) for size in (*self.data_shape[1:], *self.weight_shape)):
            raise Refusal("only the size of the batch may be symbolic")
        if 0 in (*self.data_shape, *self.weight_shape):
            raise Refusal("a tensor is empty")
        (outputs, inputs, *_), lanes = self.weight_shape, self.env.BLOCK_IN
        if self.groups > 1 and (inputs % lanes or outputs // self.groups % lanes):
            raise Refusal(f"its groups are not whole blocks of {lanes} channels")
        if not self.is_dense and 2 * inputs < lanes:
            raise Refusal(f"its {inputs} input channels would leave most of a block of {lanes} idle")

    @property
    def is_dense(self) -> bool:
        return operator_name(self.call) == "nn.dense"

    @property
    def groups(self) -> int:
        return 1 if self.is_dense else int(self.call.attrs.groups)

    @property
    def layouts(self) -> tuple[str, str, str]:
        """Of the data, the weight and the result."""
        if self.is_dense:
            return "NC", "OI", "NC"
        attrs = self.call.attrs
        return attrs.data_layout, attrs.kernel_layout, attrs.out_layout or attrs.data_layout

    @property
    def orders(self) -> tuple[str, str]:
        return ("NC", "OI") if self.is_dense else ("NCHW", "OIHW")

    @property
    def packed_layouts(self) -> tuple[str, str]:
        env, (data, weight) = self.env, self.orders
        return f"{data}{env.BATCH}n{env.BLOCK_IN}c", f"{weight}{env.BLOCK_OUT}o{env.BLOCK_IN}i"

    @property
    def data_shape(self) -> list[Any]:
        shape = self.call.args[0].checked_type.shape
        if not self.is_dense:
            return plain_shape(shape, self.layouts[0], "NCHW")
        return [int(np.prod(shape[:-1])) if all(isinstance(size, int) for size in shape) else None, shape[-1]]

    @property
    def weight_shape(self) -> list[Any]:
        return plain_shape(self.call.args[1].checked_type.shape, self.layouts[1], self.orders[1])

    def task(self) -> tuple[str, tuple[Any, ...]]:
        """Its template's name and arguments. Where the batch is symbolic, a kernel does one block of it."""
        env, attrs, (batch, *others) = self.env, self.call.attrs, self.data_shape

        def packed(shape: list[int], a: int, b: int, dtype: str, name: str) -> Any:
            return te.placeholder((-(-shape[0] // a), -(-shape[1] // b), *shape[2:], a, b), dtype, name)

        data = packed([batch if isinstance(batch, int) else 1, *others], env.BATCH, env.BLOCK_IN, env.inp_dtype, "data")
        weight = packed(self.weight_shape, env.BLOCK_OUT, env.BLOCK_IN, env.wgt_dtype, "weight")
        if self.is_dense:
            return "dense_packed.vta", (data, weight, None, env.acc_dtype)
        window = tuple(attrs.strides), relay.nn.get_pad_tuple2d(attrs.padding), tuple(attrs.dilation)
        if self.groups > 1:
            return "group_conv2d_packed.vta", (data, weight, *window, self.groups, env.acc_dtype)
        return "conv2d_packed.vta", (data, weight, *window, self.packed_layouts[0], env.acc_dtype)


def _short_shift(sums: Any, counts: Any) -> Any:
    """One instruction, where counts that might be anything would take several."""

    def shifted(*index: Any) -> Any:
        count = counts[tuple(0 if size == 1 else i for i, size in zip(index, counts.shape, strict=True))]
        return te.tir.call_extern(sums.dtype, SHIFT, sums[index], count)

    return te.compute(sums.shape, shifted, "right_shift")


class OffloadedLayer:
    """`result` is a product, or a cast to int8 at the end of a chain from one."""

    def __init__(self, result: Any, env: Environment) -> None:
        self.dtype, chain, node = result.checked_type.dtype, [], result
        if self.dtype == "int8" and operator_name(result) == "cast":
            node = result.args[0]
            while operator_name(node) in WITH_CONSTANT + WITHOUT_CONSTANT:
                chain.append(node)
                node = node.args[0]
        self.product = Product(node, env)
        if not isinstance(node.args[1], relay.Constant):
            raise Refusal("its weight is not a constant")
        self.operations = [each for call in reversed(chain) for each in self._operations(call)]

    def _operations(self, call: Any) -> Iterator[tuple[str, Array]]:
        """Functions of `topi`, each with one number or with one for each channel."""
        name, limits = operator_name(call), np.iinfo(np.int32)
        if name == "nn.relu":
            yield "maximum", np.zeros((), np.int32)
        elif name == "clip":
            for function, bound in (("maximum", call.attrs.a_min), ("minimum", call.attrs.a_max)):
                yield function, np.array(min(max(bound, limits.min), limits.max), np.int32)
        else:
            values = self._by_channel(call)
            if name.endswith("shift") and not ((values >= 0) & (values < limits.bits)).all():
                raise Refusal("a shift is negative, or longer than its operand")
            if name in ("multiply", "left_shift") and values.ndim and not self.product.env.design.multiplies:
                raise Refusal("its factors differ from channel to channel, and this TARGET has no multiplier")
            if name == "left_shift" and values.ndim:
                yield "multiply", np.int32(1) << values
            elif name == "subtract":
                yield "add", np.asarray(-values)
            else:
                yield name.removeprefix("nn.bias_"), values

    def _by_channel(self, call: Any) -> Array:
        values, shape, product = call.args[1].data.numpy(), call.checked_type.shape, self.product
        if tuple(shape) != tuple(call.args[0].checked_type.shape):
            raise Refusal("a constant is larger than the sums")
        if values.size and (values == values.flat[0]).all():
            return np.asarray(values.flat[0])
        if operator_name(call) == "nn.bias_add":
            values = values.reshape(-1, *[1] * (len(shape) - 1 - call.attrs.axis % len(shape)))
        values = values.reshape((1,) * (len(shape) - values.ndim) + values.shape)
        layout = "N" * (len(shape) - 1) + "C" if product.is_dense else product.layouts[2]
        axes = [letter for letter in layout if letter.isalpha()]
        if any(size != 1 for axis, size in zip(axes, values.shape, strict=True) if axis not in "Cc"):
            raise Refusal("a constant differs along more than the channels")
        values = np.broadcast_to(values, [size if axis in "Cc" else 1 for axis, size in zip(axes, shape, strict=True)])
        return np.asarray((values if product.is_dense else plain(values, layout, "NCHW")).ravel())

    def kernel(self, shift: int) -> tuple[te.Schedule, list[Any], list[Array]]:
        """It stores the result's bits from `shift` up. Its tensors are the data, the constants and the result."""
        product, env = self.product, self.product.env
        (name, args), (order, weight_order) = product.task(), product.orders
        (compute, schedule), tensors = _SCHEDULED[name], list(args[:2])
        weight = plain(product.call.args[1].data.numpy(), product.layouts[1], weight_order)
        constants = [laid_out(weight, weight_order, product.packed_layouts[1]).astype(env.wgt_dtype)]
        result = compute(*args)
        for function, values in [*self.operations, *([("right_shift", np.array(shift))] if shift else [])]:
            is_expanded = function == "multiply" and not env.design.multiplies  # As shifts and sums, of any factor.
            if values.ndim or not (is_expanded or int(values) in IMMEDIATES):
                block = np.broadcast_to(values, (env.BATCH, product.weight_shape[0]))
                block = block.reshape(block.shape + (1,) * (len(order) - 2))
                constants.append(laid_out(block, order, product.packed_layouts[0]))
                tensors.append(te.placeholder(constants[-1].shape, env.acc_dtype, function))
                is_short = function == "right_shift" and int(values.max()) in env.design.shifts
                result = (_short_shift if is_short else getattr(topi, function))(result, tensors[-1])
            else:
                result = getattr(topi, function)(result, int(values))
        result = topi.cast(result, env.out_dtype)
        return schedule([result]), [*tensors, result], constants
