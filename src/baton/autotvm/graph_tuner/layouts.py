"""The layouts that a record's kernel works in, and the conversions between layers that follow from them."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from baton import ir
from baton.autotvm.graph_tuner.utils.utils import Node, is_boundary_node
from baton.autotvm.measure import MeasureInput
from baton.autotvm.task.builtin import Workload
from baton.autotvm.task.space import ConfigSpace
from baton.base import dtypes
from baton.base.errors import BatonError
from baton.export.entry import compile
from baton.ir import TensorType
from baton.ops.layouts import LayoutTransform, convert_shape, convertible
from baton.ops.relayout import Relayout
from baton.ops.window import channels_last
from baton.runtime.model import time_steps
from baton.te import targets

LayoutRule = Callable[[Workload, ConfigSpace], tuple[str, str]]

_rules: dict[str, LayoutRule] = {}


def register_layouts(task_name: str, func: LayoutRule | None = None) -> Any:
    """`func(workload, cfg)` gives the layouts in which a config of this task takes its data and gives its result."""
    if func is None:
        return partial(register_layouts, task_name)
    _rules[task_name] = func
    return func


def layouts_of(inp: MeasureInput) -> tuple[str, str]:
    """Empty for a kernel that takes its data as the program has it."""
    task, config = inp.task, inp.config
    if task.name in _rules:
        return _rules[task.name](task.workload, config)
    if "tile_ic" in config and "tile_oc" in config:
        return f"NCHW{config['tile_ic'].size[-1]}c", f"NCHW{config['tile_oc'].size[-1]}c"
    layout = channels_last(len(task.args[0][1]) - 2) if task.is_built_in and "conv" in task.name else ""
    return layout, layout


class Edge(NamedTuple):
    """A tensor in the layout of one layer's result, which is needed in that of another's data or result."""

    source: int
    sink: int
    side: int  # Of the sink: 0 for its data, 1 for its result.
    type: TensorType
    layout: str  # The one that the program has it in.


def edges(nodes: Sequence[Node], tuned: Collection[int], input_names: Collection[str]) -> Iterator[Edge]:
    """Other operators work in the layout of their first operand that has one, and the rest are converted to that."""
    owners: dict[int, int] = {}
    for index, node in enumerate(nodes):
        if not node["op"] or is_boundary_node(node, input_names):
            continue
        operands = [(owners.get(at), nodes[at]["types"][field]) for at, field, _ in node["inputs"]]
        carried = [
            (owner, type_)
            for owner, type_ in (operands[:1] if index in tuned else operands)
            if owner is not None and type_.rank == nodes[owner]["types"][0].rank
        ]
        if index in tuned or carried:
            owners[index] = index if index in tuned else carried[0][0]
        for owner, type_ in carried:
            if owner != owners[index]:
                declared = getattr(nodes[owner]["node"].attrs, "result_layout", None) or "NCHWD"[: type_.rank]
                yield Edge(owner, owners[index], int(index not in tuned), type_, declared)


def conversion(edge: Edge, source: str, destination: str) -> Workload | None:
    """The workload that converts the tensor. None if a layout's blocks do not divide it."""
    shape = edge.type.concrete_shape
    try:
        if not all(Relayout(*convertible(edge.layout, each), shape).is_exact for each in (source, destination)):
            return None
    except BatonError:
        return None
    tensor = "TENSOR", tuple(map(int, convert_shape(shape, edge.layout, source))), edge.type.dtype  # type: ignore[arg-type]
    return "layout_transform", tensor, source, destination


def time_conversion(workload: Workload, target: Any, runs: int) -> float:
    _, (_, shape, dtype), source, destination = workload
    data = ir.var("data", shape=shape, dtype=dtype)
    model = compile(ir.IRModule.from_expr(LayoutTransform(source, destination)(data)), targets.as_string(target))
    return sum(seconds for *_, seconds in time_steps(model, {"data": np.ones(shape, dtypes.to_numpy(dtype))}, runs))
