"""The back end "vta", and the tuning tasks that a network has for it."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

import baton
from baton import autotvm, relay
from baton.relay.dataflow_pattern import is_constant, is_op, wildcard
from baton.vta.build_module import build
from baton.vta.environment import Environment, get_env
from baton.vta.instructions import Array
from baton.vta.offload import runner
from baton.vta.offload.layers import PRODUCTS, WITH_CONSTANT, WITHOUT_CONSTANT, OffloadedLayer, Product, Refusal
from baton.vta.top.packing import operator_name, post_order

_LONGEST_CHAIN = 8


class Backend(baton.Backend):
    """For the hardware `env`; by default, for the one that is current when it is asked."""

    name = "vta"
    thread_safe = True  # Each run has a simulator of its own.
    arithmetic = baton.Arithmetic(symmetric=True, shifts=True, tolerance=math.inf)

    def __init__(self, env: Environment | None = None) -> None:
        self._env = env

    def patterns(self) -> Sequence[tuple[Any, ...]]:
        sums = _any_of(PRODUCTS)(wildcard(), is_constant())
        for _ in range(_LONGEST_CHAIN):
            sums = _any_of(WITH_CONSTANT)(sums, is_constant()) | _any_of(WITHOUT_CONSTANT)(sums) | sums
        return [("vta.layer", is_op("cast")(sums).has_dtype("int8"), lambda cast: self.objection(cast) is None)]

    def objection(self, call: Any) -> str | None:
        try:
            self._layer(call)
        except Refusal as refusal:
            return str(refusal)
        return None

    def _layer(self, call: Any) -> OffloadedLayer:
        return OffloadedLayer(call.op.body if isinstance(call.op, relay.Function) else call, self._env or get_env())

    def compile(self, subgraph: baton.Subgraph) -> bytes:
        function, layers = subgraph.function, []
        numbers = {param: number for number, param in enumerate(function.params)}
        results: Any = function.body.fields if isinstance(function.body, relay.Tuple) else [function.body]
        for node in results:
            pending: list[Any] = []
            while node not in numbers:
                pending.append(node)
                node = node.args[0]
            for call in reversed(pending):
                layers.append(_compiled(self._layer(call), numbers[call.args[0]]))
                numbers[call] = len(numbers)
        return bytes(runner.CompiledSubgraph(layers, [numbers[result] for result in results]))

    def load(self, compiled: bytes, context: baton.LoadContext) -> Callable[[Sequence[Array]], Sequence[Array]]:
        return runner.load(compiled).run


def _any_of(names: Sequence[str]) -> Any:
    pattern: Any = is_op(names[0])
    for name in names[1:]:
        pattern |= is_op(name)
    return pattern


def _compiled(layer: OffloadedLayer, source: int) -> runner.CompiledLayer:
    product, env, programs = layer.product, layer.product.env, []
    with env, env.target:
        for shift in range(0, np.iinfo(layer.dtype).bits, env.OUT_WIDTH):
            schedule, tensors, constants = layer.kernel(shift)
            programs.append(build(schedule, tensors).entry_func)
    (data, _, result), order, packed = product.layouts, product.orders[0], product.packed_layouts[0]
    wiring = runner.Wiring(source, order, data, packed, result, int(product.weight_shape[0]), layer.dtype)
    return runner.CompiledLayer(wiring, programs, constants)


def _tasks(module: baton.IRModule, target: Any, ops: Sequence[Any] | None) -> Iterator[tuple[str, Sequence[Any]]]:
    for call in (node for function in module.functions.values() for node in post_order(function)):
        if operator_name(call) in PRODUCTS and (ops is None or call.op in ops):
            with suppress(Refusal):
                yield Product(call, get_env()).task()


autotvm.task.register_extractor("vta", _tasks)
