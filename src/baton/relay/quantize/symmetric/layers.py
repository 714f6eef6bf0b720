"""Which layers are quantized, where their results are narrowed, and to what range."""

import math
from collections.abc import Callable
from itertools import count

import numpy as np

from baton import ir
from baton.base import dtypes
from baton.base.errors import ArgumentError, InputError, warn
from baton.compiler.passes.bindings import evaluation_order, is_ours, map_own_functions
from baton.compiler.passes.integers.conversion import is_float
from baton.ir import Call, Constant, Expr, Function, IRModule, Op, Tuple
from baton.relay.quantize.symmetric.arithmetic import Integers, Simulation, Value
from baton.relay.quantize.symmetric.settings import Kind, Settings
from baton.transforms.offload.calibration import calibrate_nodes
from baton.transforms.offload.calibration.samples import Samples

_PRODUCTS = ("nn.conv1d", "nn.conv2d", "nn.dense", "nn.batch_matmul")
_ACTIVATIONS = ("nn.relu", "clip")
_SELECTIONS = (
    "reshape",
    "squeeze",
    "expand_dims",
    "transpose",
    "strided_slice",
    "nn.batch_flatten",
    "nn.max_pool1d",
    "nn.max_pool2d",
    "annotation.stop_fusion",
)
_MEANS = ("nn.avg_pool2d", "nn.global_avg_pool2d")
_PERCENTILE = 99.999


def quantize_layers(module: IRModule, settings: Settings, samples: Samples | None) -> IRModule:
    """`module` has its types, and its weights as constants."""
    range_of = _ranges(module, settings, samples)
    return _rewritten(module, (Simulation if settings.do_simulation else Integers)(settings), range_of)


def _ranges(module: IRModule, settings: Settings, samples: Samples | None) -> Callable[[Expr], float]:
    """The magnitude at which each tensor that is narrowed saturates."""
    if settings.calibrate_mode == "global_scale":
        if samples is not None:
            advice = 'to use it, set calibrate_mode to "kl_divergence" or "percentile"'
            warn(f"every tensor gets the range global_scale, and the dataset is not read; {advice}")
        return lambda _: settings.global_scale
    if samples is None:
        raise ArgumentError(f"calibrate_mode {settings.calibrate_mode!r} needs a dataset: an iterable of input dicts")
    ranges: dict[Expr, float] = {}
    _rewritten(module, Simulation(settings), lambda node: ranges.setdefault(node, 1.0))  # To see which are asked for.
    method = "kl" if settings.calibrate_mode == "kl_divergence" else "percentile"
    for node, statistics in (calibrate_nodes(module, ranges, samples) if ranges else {}).items():
        _, high = statistics.range(method, percentile=_PERCENTILE, bits=settings.nbit_input, symmetric=True)
        ranges[node] = high or max(-statistics.min, statistics.max) or 1.0
    return ranges.__getitem__


def _rewritten(module: IRModule, arithmetic: Simulation, range_of: Callable[[Expr], float]) -> IRModule:
    walk = _Walk(arithmetic, range_of)
    if is_ours(module["main"]):
        walk.run(module["main"])  # Convolutions are counted from here.
    return ir.infer_types(map_own_functions(module, walk.run))


def _is_finite(node: Expr) -> bool:
    return not isinstance(node, Constant) or bool(np.isfinite(dtypes.widen(node.value)).all())


class _Walk:
    def __init__(self, arithmetic: Simulation, range_of: Callable[[Expr], float]) -> None:
        self._arithmetic, self._settings, self._range_of = arithmetic, arithmetic.settings, range_of
        self._values: dict[Expr, Value] = {}
        self._inputs: dict[Expr, Value] = {}
        self._reals: dict[Expr, Expr] = {}
        self._unstored: set[Expr] = set()  # The sums of a convolution's layer, which are narrowed before they leave it.
        self._convolutions = count()

    def run(self, function: Function) -> Expr:
        for node in evaluation_order(function):
            if node not in self._values:
                with ir.located(node.span):
                    value = self._quantized(node) if isinstance(node, Call) and self._is_wanted(node) else None
                    self._values[node] = value or Value(node.with_children(list(map(self._real, node.children))))
        return self._values[function].data

    def _is_wanted(self, call: Call) -> bool:
        if not isinstance(call.op, Op):
            return False
        name, enabled = call.op.name, self._settings.debug_enabled_ops
        if name == "nn.conv2d" and next(self._convolutions) in (self._settings.skip_conv_layers or ()):
            return False
        is_skipped = (name == "nn.dense" and self._settings.skip_dense_layer) or (
            enabled is not None and name not in enabled
        )
        return not is_skipped and is_float(call)

    def _quantized(self, call: Call) -> Value | None:
        name, arithmetic = call.attrs.op.name, self._arithmetic
        operands = call.args[0].fields if call.args and isinstance(call.args[0], Tuple) else call.args
        if name in _PRODUCTS and all(map(is_float, operands)):
            self._unstored.update([call] if name.startswith("nn.conv") else [])
            return arithmetic.product(call, *map(self._factor, operands))
        if not any(self._values[x].step for x in operands) or not all(map(_is_finite, operands)):
            return None
        if name in (*_ACTIVATIONS, "add", "subtract", "multiply") and not self._unstored.isdisjoint(operands):
            self._unstored.add(call)
        if name in _ACTIVATIONS:
            return arithmetic.selection(call, self._values[operands[0]])
        if name in _SELECTIONS:
            return arithmetic.selection(call, self._leaving(operands[0]))
        if name in _MEANS:
            return arithmetic.mean(call, self._leaving(operands[0]))
        if name == "multiply":
            return arithmetic.product(call, *map(self._factor, operands))
        if name in ("add", "subtract"):
            has_bias = any(isinstance(x, Constant) for x in operands)
            return arithmetic.sum(call, *(self._values[x] if has_bias else self._input(x) for x in operands))
        if name == "concatenate":
            step = self._step(self._range_of(call), Kind.INPUT)
            return arithmetic.joined(call, [arithmetic.narrowed(self._values[x], step, Kind.INPUT) for x in operands])
        return None

    def _step(self, magnitude: float, kind: Kind) -> float:
        return magnitude / (self._settings.levels(kind)[1] + 1)

    def _input(self, node: Expr) -> Value:
        """All users share one narrowed copy."""
        if (value := self._values[node]).kind is Kind.INPUT:
            return value
        if node not in self._inputs:
            step = self._step(self._range_of(node), Kind.INPUT)
            self._inputs[node] = self._arithmetic.narrowed(value, step, Kind.INPUT)
        return self._inputs[node]

    def _factor(self, node: Expr) -> Value:
        if not isinstance(node, Constant):
            return self._input(node)
        if not _is_finite(node):
            raise InputError(f"a weight of type {node.checked_type} holds NaN or infinity, and cannot be quantized")
        largest = float(np.abs(dtypes.widen(node.value)).max(initial=0)) or 1.0
        if self._settings.weight_scale == "power2":
            largest = 2.0 ** math.ceil(math.log2(largest))
        return self._arithmetic.narrowed(Value(node), self._step(largest, Kind.WEIGHT), Kind.WEIGHT)

    def _leaving(self, node: Expr) -> Value:
        return (
            self._input(node) if node in self._unstored and self._settings.store_lowbit_output else self._values[node]
        )

    def _real(self, node: Expr) -> Expr:
        value = self._values.get(node, Value(node))
        if value.step and node not in self._reals:
            self._reals[node] = self._arithmetic.real(self._leaving(node), node.tensor_type.dtype)
        return self._reals[node] if value.step else value.data
