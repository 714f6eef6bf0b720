"""Finding a module's heavy layers, and seeing each as rows of data times a matrix, plus a bias."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.dtypes import Array
from baton.base.errors import UnsupportedError
from baton.compiler.passes.bindings import is_subgraph
from baton.compiler.passes.inline import inline_functions
from baton.compiler.vm.subgraphs import has_subgraphs
from baton.ir import Call, Constant, Expr, Function, IRModule, Rules, rewrite, rule
from baton.ops.annotation import Detach
from baton.ops.attention import Attention
from baton.ops.base import inverse, replaced
from baton.ops.binary import Add, Divide, Multiply, Subtract
from baton.ops.convolution import BiasAdd, Convolution, Filtering
from baton.ops.einsum import Einsum
from baton.ops.indexing import Take
from baton.ops.matmul import BatchMatmul, Dense, DensePack, Matmul
from baton.ops.normalization import BatchNorm
from baton.ops.qnn.conversion import Dequantize
from baton.ops.qnn.products import QuantizedProduct
from baton.ops.quantized_blocks import DequantizeBlocks
from baton.ops.recurrence import Recurrence
from baton.ops.shape import reshape
from baton.ops.window import relayout
from baton.transforms.offload.partitioning.dataflow import host_functions
from baton.transforms.offload.partitioning.preparation import folded

Users = Mapping[Expr, Sequence[Expr]]

ALREADY_QUANTIZED = "it was quantized already"
_PRODUCTS = Convolution | Dense | Matmul | BatchMatmul
_HEAVY = _PRODUCTS | Filtering | Attention | Recurrence | QuantizedProduct
_DEQUANTIZED = Dequantize | DequantizeBlocks
_SMALLEST_TABLE = 4096  # Elements.


@dataclass(frozen=True, eq=False)
class FloatLayer:
    """A convolution, a matrix product or an embedding table."""

    name: str
    call: Call
    compiler: str  # The back end whose subgraph holds it; empty on the host.
    unsupported: str  # Why it has no int8 form; empty if it has one.

    @property
    def is_table(self) -> bool:
        return isinstance(self.call.attrs, Take)

    @property
    def is_convolution(self) -> bool:
        return isinstance(self.call.attrs, Convolution)

    @property
    def matrix(self) -> Array:
        """Of a table, or of a matrix product as [outputs, inputs]."""
        stored = self.call.args[0 if self.is_table else 1]
        assert isinstance(stored, Constant)
        matrix = stored.value.reshape(stored.value.shape[-2:])
        return matrix if getattr(self.call.attrs, "transpose_b", True) else matrix.T

    @property
    def data(self) -> Expr:
        return next((arg for arg in self.call.args if not isinstance(arg, Constant)), self.call.args[0])

    def with_own_rank(self, sums: Expr) -> Expr:
        """A product with `matrix`, and the leading axes of 1 that the stored weight may add."""
        return reshape(sums, (1,) * (self.call.tensor_type.rank - sums.tensor_type.rank) + sums.tensor_type.shape)


def prepared(module: IRModule) -> IRModule:
    """The typed module with its weights as constants, next to the operators that use them."""
    module = ir.infer_types(module)
    if not has_subgraphs(module):
        with suppress(UnsupportedError):
            module = ir.infer_types(inline_functions(module))
    plain = module.clone()
    for name, function in host_functions(module):
        plain[name] = rewrite(function, Rules(expand_unusual_product, drop_detach))
    return folded(ir.infer_types(plain))


@rule(Convolution, DensePack, Einsum)
def expand_unusual_product(call: Call) -> Expr | None:
    """product(x, w) -> its expansion into plain convolutions and matrix products"""
    expansion: Expr | None = call.attrs.expand(*call.args) if call.known_type else None
    return expansion


@rule(Detach)
def drop_detach(call: Call) -> Expr:
    """detach(x) -> x

    It concerns only gradients, and would hide a weight, such as that of an embedding with a padding row.
    """
    return call.args[0]


def users_of(module: IRModule) -> Users:
    return ir.users_of(ir.post_order(ir.Tuple(module.functions.values())))


def find_layers(module: IRModule) -> list[FloatLayer]:
    """In the order in which they run, function by function."""
    nodes = ir.post_order(ir.Tuple(module.functions.values()))
    compilers, sealed = dict[Expr, str](), set[Expr]()
    for function in (node for node in nodes if isinstance(node, Function)):
        if is_subgraph(function):
            compilers.update(dict.fromkeys(ir.post_order(function), str(function.attrs["Compiler"])))
        elif function.attrs.get("Composite") or function.attrs.get("Primitive"):
            sealed.update(ir.post_order(function))
    layers, seen = [], Counter[str]()
    for call in (node for node in nodes if isinstance(node, Call) and _is_layer(node)):
        name = str(call.span or "") or call.attrs.op.name
        seen[name] += 1
        unsupported = "it is part of a composite function" if call in sealed else _unsupported_reason(call)
        unique = f"{name}#{seen[name]}" if seen[name] > 1 else name
        layers.append(FloatLayer(unique, call, compilers.get(call, ""), unsupported))
    return layers


def by_matrix(layers: Iterable[FloatLayer]) -> list[list[FloatLayer]]:
    """Tables and matrix products, grouped by their matrix's values: a file may hold a tied table twice."""
    alike = defaultdict[bytes, list[list[FloatLayer]]](list)
    for layer in layers:
        groups = alike[layer.matrix[0].tobytes()]
        if group := next((each for each in groups if np.array_equal(each[0].matrix, layer.matrix)), None):
            group.append(layer)
        else:
            groups.append([layer])
    return [group for groups in alike.values() for group in groups]


def is_heavy(call: Call) -> bool:
    return isinstance(call.attrs, _HEAVY)


def _is_layer(call: Call) -> bool:
    match call:
        case Call(attrs=Take(axis=0 | -2, batch_dims=0), args=[Constant(table), _]):
            return table.ndim == 2 and table.size >= _SMALLEST_TABLE and table.dtype.name in dtypes.FLOATS
    return is_heavy(call) and isinstance(call.known_type, ir.TensorType)


def _unsupported_reason(call: Call) -> str:
    attrs, (data, weight, *_) = call.attrs, call.args
    if isinstance(attrs, Take):
        weight = data
    elif call.tensor_type.dtype not in dtypes.FLOATS or isinstance(getattr(weight, "attrs", None), _DEQUANTIZED):
        return ALREADY_QUANTIZED
    elif not isinstance(attrs, _PRODUCTS):
        return f"{attrs.op.name} has no int8 form"
    elif data.tensor_type.dtype not in dtypes.FLOATS:
        return "its data is not float"
    if not isinstance(weight, Constant):
        return "its weight is on the left" if isinstance(data, Constant) else "it has no constant weight"
    if not weight.value.size or not np.isfinite(dtypes.widen(weight.value).astype(np.float32)).all():
        return "its weight is empty, or holds NaN or infinity"
    if isinstance(attrs, Convolution):
        is_plain = "G" not in attrs.kernel_layout and attrs.expand(data, weight) is None
        return "" if is_plain else "its layout has split axes"
    if weight.value.size != np.prod(weight.value.shape[-2:]):
        return "its weight is a stack of matrices"
    return "its data is transposed" if getattr(attrs, "transpose_a", False) else ""


class Product:
    """A layer that has an int8 form, together with the biases, scales and batch norms that follow it.

    `weight` is laid out [groups, depth, outputs of a group]. A convolution's depth runs over the window first.
    """

    def __init__(self, layer: FloatLayer, users: Users) -> None:
        self.layer, call = layer, layer.call
        attrs, stored = call.attrs, call.args[1]
        assert isinstance(stored, Constant)
        self.is_convolution = layer.is_convolution
        rank = stored.value.ndim
        if self.is_convolution:
            self.axis, self._groups = attrs.result_layout.index("C"), attrs.groups
            self._order = relayout(attrs.kernel_layout, "OI" + attrs.plain_kernel[:-2])
        else:
            self.axis, self._groups = call.tensor_type.rank - 1, 1
            outputs = rank - 2 if getattr(attrs, "transpose_b", True) else rank - 1
            self._order = (outputs, *(axis for axis in range(rank) if axis != outputs))
        self.weight_axis = self._order[0]
        self._rows = stored.value.transpose(self._order)
        self.factor, self.bias = np.ones(len(self._rows)), np.zeros(len(self._rows))
        self.result: Expr = call
        while step := self._next_step(users):
            self.result, factor, shift = step
            self.factor, self.bias = self.factor * factor, self.bias * factor + shift

    @property
    def weight_shape(self) -> tuple[int, int, int]:
        return self._groups, self._rows[0].size, len(self._rows) // self._groups

    @property
    def weight(self) -> Array:
        rows = self._rows.reshape(len(self._rows), -1).astype(np.float32) * self.factor.astype(np.float32)[:, None]
        return rows.reshape(self._groups, -1, rows.shape[1]).swapaxes(1, 2)

    def stored(self, weight: Array) -> Array:
        """An array like `weight`, in the layout that the operator takes."""
        return np.ascontiguousarray(weight.swapaxes(1, 2).reshape(self._rows.shape).transpose(inverse(self._order)))

    def rows(self, data: Array, most: int, random: np.random.Generator) -> Array:
        """Some of the rows that the weight multiplies, as [groups, rows, depth]."""
        attrs = self.layer.call.attrs
        taps = [data.reshape(-1, data.shape[-1])]
        if self.is_convolution:
            window = attrs.window(self.layer.call.args[1].tensor_type.shape)
            taps = [seen for _, seen in window.taps(data.transpose(relayout(attrs.data_layout, attrs.plain_data)), 0)]
        count = int(np.prod(taps[0].shape[:-1]))
        places = np.unravel_index(random.choice(count, min(count, most), replace=False), taps[0].shape[:-1])
        rows = np.stack([seen[places] for seen in taps], axis=-1).astype(np.float32)
        return rows.reshape(len(rows), self._groups, -1).swapaxes(0, 1)

    def _next_step(self, users: Users) -> tuple[Expr, Array, Array] | None:
        """The sole user of `result`, with its factor and shift for each channel, if that is all it does."""
        if len(found := users[self.result]) != 1 or not isinstance(call := found[0], Call):
            return None
        others = [arg.value for arg in call.args if isinstance(arg, Constant)]
        if len(others) != len(call.args) - 1:
            return None
        node = users[call][0] if isinstance(call.attrs, BatchNorm) and len(users[call]) == 1 else call
        if node.known_type != self.result.known_type or (isinstance(node, ir.TupleGetItem) and node.index):
            return None
        with np.errstate(all="ignore"):
            for factor, shift in self._affine(call, [value.astype(np.float64) for value in others]):
                if np.isfinite((factor + shift).astype(np.float32)).all():
                    return node, factor, shift
        return None

    def _affine(self, call: Call, values: Sequence[Array]) -> Iterator[tuple[Array, Array]]:
        attrs, rank, is_first = call.attrs, self.result.tensor_type.rank, call.args[0] is self.result
        one, zero = np.ones(()), np.zeros(())
        if isinstance(attrs, BiasAdd) and is_first and attrs.axis % rank == self.axis:
            yield one, values[0]
        elif isinstance(attrs, BatchNorm) and is_first and attrs.axis % rank == self.axis:
            gamma, beta, mean, variance = values
            factor = (gamma if attrs.scale else one) / np.sqrt(variance + attrs.epsilon)
            yield factor, (beta if attrs.center else zero) - mean * factor
        elif isinstance(attrs, Add | Multiply) or (is_first and isinstance(attrs, Subtract | Divide)):
            [value] = values
            if (1,) * (rank - value.ndim) + value.shape == replaced((1,) * rank, self.axis, value.size):
                vector = value.ravel()
                steps = {Add: (one, vector), Subtract: (one, -vector), Multiply: (vector, zero)}
                yield steps.get(type(attrs), (1 / vector, zero))
